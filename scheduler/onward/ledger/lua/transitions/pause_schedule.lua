-- Stops or resumes a schedule's ticks. A pause is kept by name, so that no deploy lifts it.
--
-- In:  name, and "1" to pause or "" to resume.
-- Out: 1, or nil if there is no such schedule.
local context = require('context')
local finish = require('finish')
local schedules = require('schedules')
local writes = require('writes')

return function(args)
  local name, paused = args[2], args[3] == '1'
  local schedule = schedules.load(name)
  if not schedule then return nil end
  if paused ~= schedules.is_paused(name) then
    writes.command(paused and 'SADD' or 'SREM', context.prefix .. Key.PAUSED_SCHEDULES, name)
    schedules.restart(schedule, paused)
    schedules.store(schedule)
    finish.write()
  end
  return 1
end
