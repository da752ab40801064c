-- A run's records at one moment, with its values if they are small.
--
-- In:  run id; and to wait for it, the waiter's channel and "ended" or "settled".
-- Out: nil if there is no such run; 0 if the waiter will be told; else the time, the run's fields and its questions.
local context = require('context')
local reading = require('reading')

local MOST_WATCHERS = 256

local function add_watcher(key, head, watcher)
  head.watchers = head.watchers or {}
  for _, known in ipairs(head.watchers) do
    if known == watcher then return end
  end
  -- Waiters that gave up are forgotten here. One that is pushed out early still asks again by itself.
  if #head.watchers >= MOST_WATCHERS then table.remove(head.watchers, 1) end
  table.insert(head.watchers, watcher)
  reading.store_head(key, head)
end

return function(args)
  local key = context.prefix .. Key.RUN .. args[2]
  local head = reading.head(key)
  if not head then return nil end
  if args[3] and not head[args[4]] then
    add_watcher(key, head, args[3])
    return 0
  end
  return reading.run(key, head, context.now)
end
