-- Takes in what INFO says, from a process that has no heartbeat to carry it.
--
-- In:  the report that `watching.take` describes.
-- Out: 1 if an eviction was noticed, or nil.
local watching = require('watching')

return function(args)
  return watching.take(cmsgpack.unpack(args[2]))
end
