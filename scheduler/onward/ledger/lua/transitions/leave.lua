-- A worker that has stopped gives up its lease. Any session that it still has is recovered at once.
--
-- In:  worker.
local context = require('context')
local releases = require('releases')
local sessions = require('sessions')
local stats = require('stats')

return function(args)
  local worker, leases = args[2], context.prefix .. Key.LEASES
  redis.call('HDEL', context.prefix .. Key.WORKERS, worker)
  releases.leave(worker)
  if redis.call('EXISTS', sessions.of_worker_key(worker)) == 1 then
    redis.call('ZADD', leases, 0, worker)
  else
    redis.call('ZREM', leases, worker)
  end
  context.app.processes = {}
  stats.store()
end
