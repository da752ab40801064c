-- Reads fields of a hash until their size passes a bound, so that no read holds up the server.
--
-- In:  the key without the app's prefix; how many fields in a row belong together; then the fields.
-- Out: the values of the first fields. There is at least one such group.
local context = require('context')

local call = redis.call
local FIRST_FIELD = 4

return function(args)
  local key, group, found, size = context.prefix .. args[2], tonumber(args[3]), {}, 0
  for i = FIRST_FIELD, #args do
    local value = call('HGET', key, args[i])
    found[i - FIRST_FIELD + 1], size = value, size + (value and #value or 0)
    if size > Const.READ_BYTES and #found % group == 0 then break end
  end
  return found
end
