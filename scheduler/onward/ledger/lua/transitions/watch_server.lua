-- Records what INFO says of evictions, for a process that sends no heartbeats.
--
-- In:  the report that `watching.take` describes.
-- Out: 1 if an eviction was noticed, or nil.
local watching = require('watching')

return function(args)
  return watching.take(cmsgpack.unpack(args[2]))
end
