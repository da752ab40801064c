-- A worker says which release it has.
--
-- In:  worker, how long it may take until its first heartbeat, the release's digest, the release, and when the
--      worker knows it to have been first seen, or "". That keeps the order when Redis has lost its data.
-- Out: when the release was first seen.
local context = require('context')
local releases = require('releases')

local call = redis.call
local MOST_RELEASES = 200

local function first_seen(digest)
  return tonumber(call('ZSCORE', context.prefix .. Key.RELEASE_ORDER, digest))
end

return function(args)
  local prefix, now, worker, digest = context.prefix, context.now, args[2], args[4]
  local order, workers = prefix .. Key.RELEASE_ORDER, prefix .. Key.WORKER_RELEASES
  local newest = tonumber(call('ZRANGE', order, -1, -1, 'WITHSCORES')[2]) or 0
  call('ZADD', order, 'LT', tonumber(args[6]) or math.max(now, newest + 1), digest)
  call('HSET', prefix .. Key.RELEASES, digest, args[5])
  call('HSET', workers, worker, digest)
  call('ZADD', prefix .. Key.LEASES, 'GT', now + args[3], worker)
  releases.note_change()

  -- After a time with no worker, no lease expires for a while. The schedules of a dead release must not fire then.
  local seen, all, live = first_seen(digest), call('HGETALL', workers), {}
  for i = 1, #all, 2 do
    local is_late = (tonumber(call('ZSCORE', prefix .. Key.LEASES, all[i])) or 0) < now
    local is_older = (first_seen(all[i + 1]) or 0) < seen
    if is_late and is_older then call('HDEL', workers, all[i]) else live[all[i + 1]] = true end
  end
  for _, old in ipairs(call('ZRANGE', order, 0, -MOST_RELEASES - 1)) do
    if not live[old] then
      call('ZREM', order, old)
      call('HDEL', prefix .. Key.RELEASES, old)
    end
  end
  return seen
end
