-- Sets a cron schedule's next tick, unless the schedule has moved on since it was read.
--
-- In:  name; the cron line, the zone and the time that the tick was worked out from; the tick.
local finish = require('finish')
local schedules = require('schedules')

return function(args)
  local schedule = schedules.load(args[2])
  if not schedule or schedule.spec.cron ~= args[3] or schedule.spec.zone ~= args[4] then return end
  if schedule.after ~= tonumber(args[5]) then return end
  schedule.next, schedule.after = tonumber(args[6]), nil
  schedules.store(schedule)
  finish.write()
end
