-- Starts what a schedule's tick would, now.
--
-- In:  name, and a token that makes a repeated call harmless.
-- Out: the id of the run, or nil if there is no such schedule.
local evictions = require('evictions')
local finish = require('finish')
local repeats = require('repeats')
local schedules = require('schedules')

return function(args)
  local first, schedule = repeats.first_reply(args[3]), schedules.load(args[2])
  if first or not schedule then return first end
  evictions.refuse()
  schedules.launch(schedule, args[3])
  schedules.store(schedule)
  repeats.remember(args[3], schedule.run)
  finish.write()
  return schedule.run
end
