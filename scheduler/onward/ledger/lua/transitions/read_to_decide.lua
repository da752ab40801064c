-- Reads a run for a decision. A large or busy run is locked, since its steps could end faster than it can be decided.
--
-- In:  run id, and "busy" if a decision on it has just been found stale.
-- Out: as from `read`. `commit` lifts the lock, and so do `unlock` and time.
local context = require('context')
local plans = require('plans')
local reading = require('reading')

local LOCK_MS = 500

return function(args)
  local key = context.prefix .. Key.RUN .. args[2]
  local head = reading.head(key)
  if not head then return nil end
  local size = plans.get(head.plan).size
  if not head.settled and (args[3] == 'busy' or size > Const.LARGE_FLOW) then
    head.locked_until = context.now + LOCK_MS + math.floor(size / 10)
    reading.store_head(key, head)
  end
  return reading.run(key, head, context.now)
end
