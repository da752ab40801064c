-- Makes these the app's schedules. One whose timing is unchanged keeps its next tick.
--
-- In:  each schedule's spec.
-- Out: the names of the schedules that were removed.
local context = require('context')
local finish = require('finish')
local schedules = require('schedules')

return function(args)
  local wanted, removed = {}, {}
  for i = 2, #args do
    local spec = cmsgpack.unpack(args[i])
    local schedule = schedules.load(spec.name) or {spec = {}}
    local was = schedule.spec
    wanted[spec.name], schedule.spec = true, spec
    if was.every ~= spec.every or was.cron ~= spec.cron or was.zone ~= spec.zone then
      schedules.restart(schedule, schedules.is_paused(spec.name))
    end
    schedules.store(schedule)
  end
  for _, name in ipairs(redis.call('HKEYS', context.prefix .. Key.SCHEDULES)) do
    if not wanted[name] then
      schedules.delete(name)
      removed[#removed + 1] = name
    end
  end
  finish.write()
  return removed
end
