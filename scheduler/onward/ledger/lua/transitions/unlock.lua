-- Lifts the lock of a decision that has nothing to commit.
--
-- In:  run id.
local context = require('context')
local reading = require('reading')

return function(args)
  local key = context.prefix .. Key.RUN .. args[2]
  local head = reading.head(key)
  if head and head.locked_until then
    head.locked_until = nil
    reading.store_head(key, head)
  end
end
