-- The releases that have a live worker.
--
-- Out: the count of changes that nobody has acted on, or ""; then for each release, when it was first seen, and itself.
local context = require('context')

local call = redis.call

return function()
  local prefix, listed = context.prefix, {}
  local reply = {call('HGET', prefix .. Key.CONFIG, 'release_changes') or ''}
  for _, digest in ipairs(call('HVALS', prefix .. Key.WORKER_RELEASES)) do
    local release = not listed[digest] and call('HGET', prefix .. Key.RELEASES, digest)
    listed[digest] = true
    if release then
      reply[#reply + 1] = {tonumber(call('ZSCORE', prefix .. Key.RELEASE_ORDER, digest)) or 0, release}
    end
  end
  return reply
end
