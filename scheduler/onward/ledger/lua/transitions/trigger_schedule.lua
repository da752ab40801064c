-- Starts what a schedule's tick would, now.
--
-- In:  name, and a token that makes a repeated call harmless.
-- Out: the id of the run, or nil if there is no such schedule.
local evictions = require('evictions')
local finish = require('finish')
local schedules = require('schedules')

return function(args)
  local schedule = schedules.load(args[2])
  if not schedule then return nil end
  if schedule.occasion ~= args[3] then
    evictions.refuse()
    schedules.launch(schedule, args[3])
    schedules.store(schedule)
    finish.write()
  end
  return schedule.run
end
