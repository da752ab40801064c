-- Changes the policy or the pauses.
--
-- In:  the revision that the change was made on, the new revision, {set, resumed, history}.
-- Out: 1, or 0 if another change came first.
local configuration = require('configuration')
local context = require('context')
local repeats = require('repeats')

return function(args)
  local revision = redis.call('HGET', context.prefix .. Key.CONFIG, 'revision') or ''
  if repeats.first_reply(args[3]) then return 1 end
  if revision ~= args[2] then return 0 end
  repeats.remember(args[3], 1)
  configuration.commit(args[3], cmsgpack.unpack(args[4]))
  return 1
end
