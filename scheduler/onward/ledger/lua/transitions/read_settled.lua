-- Reads runs in order, for as long as they are small and have settled.
--
-- In:  run ids.
-- Out: the time; 1 if it stopped at a run that has not ended; then each run's fields.
local context = require('context')
local plans = require('plans')
local reading = require('reading')

return function(args)
  local reply, size = {context.now, 0}, 0
  for i = 2, #args do
    local key = context.prefix .. Key.RUN .. args[i]
    local head = reading.head(key)
    if head and not head.ended then reply[2] = 1 end
    if not head or not head.settled or head.has_questions then break end
    size = size + head.bytes + 100 * plans.get(head.plan).size
    if size > Const.INLINE_BYTES then break end
    reply[i + 1] = reading.fields(key, head)
  end
  return reply
end
