-- Stores a version of a flow.
--
-- In:  flow name, digest, plan, its form for these scripts, whether it is the current version if there is none,
--      and whether the server may evict. This is the first call to a server that has come back empty.
local context = require('context')
local evictions = require('evictions')

return function(args)
  local prefix, name, digest = context.prefix, args[2], args[3]
  redis.call('HSETNX', prefix .. Key.CONFIG, 'format', Const.FORMAT)
  redis.call('HSET', prefix .. Key.PLANS, digest, args[4])
  redis.call('HSET', prefix .. Key.LUA_PLANS, digest, args[5])
  if args[6] ~= '' then redis.call('HSETNX', prefix .. Key.FLOWS, name, digest) end
  if args[7] ~= '' then evictions.plant() end
end
