-- Changing what all workers go by.
local context = require('context')
local finish = require('finish')
local timers = require('timers')
local writes = require('writes')

local configuration = {}

-- Ends the transition. `change` is {set, unset, resumed, history}.
function configuration.commit(revision, change)
  local prefix, now = context.prefix, context.now
  local fields = writes.hash(prefix .. Key.CONFIG)
  fields.revision = revision
  for field, value in pairs(change.set or {}) do fields[field] = value end
  for _, field in ipairs(change.unset or {}) do fields[field] = false end
  if change.resumed then timers.set('resume|' .. change.resumed, now) end
  if change.history then
    writes.command('LPUSH', prefix .. Key.CONFIG_HISTORY, now .. ' ' .. change.history)
    writes.command('LTRIM', prefix .. Key.CONFIG_HISTORY, 0, 999)
    -- A limit may have been raised or a fallback switched on, so whatever waits for either is looked at again.
    writes.command('ZUNIONSTORE', prefix .. Key.LIMIT_REVIEWS, 1, prefix .. Key.LIMIT_REVIEWS, 'WEIGHTS', 0)
    for _, path in ipairs(redis.call('HKEYS', prefix .. Key.BREAKERS)) do timers.set('breaker|' .. path, now) end
  end
  timers.notify_workers(now)
  finish.write()
  context.read_config()
end

return configuration
