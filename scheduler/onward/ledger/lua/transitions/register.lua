-- Stores a version of a flow.
--
-- In:  flow name, digest, plan, its form for these scripts, and "current" (a worker's), "first" (a submitter's) or "".
local context = require('context')

return function(args)
  local prefix, name, digest, standing = context.prefix, args[2], args[3], args[6]
  redis.call('HSETNX', prefix .. Key.CONFIG, 'format', Const.FORMAT)
  redis.call('HSET', prefix .. Key.PLANS, digest, args[4])
  redis.call('HSET', prefix .. Key.LUA_PLANS, digest, args[5])
  if standing ~= '' then redis.call(standing == 'current' and 'HSET' or 'HSETNX', prefix .. Key.FLOWS, name, digest) end
end
