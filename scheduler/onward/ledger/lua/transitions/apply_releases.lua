-- Puts in force what the live releases call for: versions of flows, settings and schedules, all at once.
--
-- In:  the revision and the count of changes that were read, the new revision, {set, unset, history}, each flow's
--      digest, and the schedules' specs or "" to leave the schedules alone.
-- Out: the names of the schedules that were removed, or nil if something changed since the caller read it.
local configuration = require('configuration')
local context = require('context')
local schedules = require('schedules')
local writes = require('writes')

return function(args)
  local prefix = context.prefix
  local stored = redis.call('HMGET', prefix .. Key.CONFIG, 'revision', 'release_changes', 'removed_schedules')
  if stored[1] == args[4] then return cmsgpack.unpack(stored[3]) end
  if (stored[1] or '') ~= args[2] or (stored[2] or '') ~= args[3] then return nil end
  local flows, current = cmsgpack.unpack(args[6]), writes.hash(prefix .. Key.FLOWS)
  for name, digest in pairs(flows) do current[name] = digest end
  local removed = args[7] == '' and {} or schedules.deploy(cmsgpack.unpack(args[7]), flows)
  local config = writes.hash(prefix .. Key.CONFIG)
  config.release_changes, config.removed_schedules = false, cmsgpack.pack(removed)
  configuration.commit(args[4], cmsgpack.unpack(args[5]))
  return removed
end
