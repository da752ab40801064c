-- Changes what all workers go by: policy, pauses and retention.
--
-- In:  the revision that the change was made on ("*" for any), the new revision, {set, unset, resumed, history}.
-- Out: 1, or 0 if another change came first.
local context = require('context')
local finish = require('finish')
local timers = require('timers')
local writes = require('writes')

local call = redis.call

return function(args)
  local prefix, now, change = context.prefix, context.now, cmsgpack.unpack(args[4])
  local revision = call('HGET', prefix .. Key.CONFIG, 'revision') or ''
  if revision == args[3] then return 1 end
  if args[2] ~= '*' and revision ~= args[2] then return 0 end
  local fields = writes.hash(prefix .. Key.CONFIG)
  fields.revision = args[3]
  for field, value in pairs(change.set or {}) do fields[field] = value end
  for _, field in ipairs(change.unset or {}) do fields[field] = false end
  if change.resumed then timers.set('resume|' .. change.resumed, now) end
  if change.history then
    writes.command('LPUSH', prefix .. Key.CONFIG_HISTORY, now .. ' ' .. change.history)
    writes.command('LTRIM', prefix .. Key.CONFIG_HISTORY, 0, 999)
    -- A limit may have been raised or a fallback switched on, so whatever waits for either is looked at again.
    writes.command('ZUNIONSTORE', prefix .. Key.LIMIT_REVIEWS, 1, prefix .. Key.LIMIT_REVIEWS, 'WEIGHTS', 0)
    for _, path in ipairs(call('HKEYS', prefix .. Key.BREAKERS)) do timers.set('breaker|' .. path, now) end
  end
  timers.notify_workers(now)
  finish.write()
  context.read_config()
  return 1
end
