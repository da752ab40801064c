-- Leases: a worker's proof of life.
--
-- When one runs out, the worker may be dead or only cut off. So its sessions are recovered in two stages: at once,
-- whatever can safely run again; and the rest when a grace period has passed without its return.
local context = require('context')
local releases = require('releases')
local sessions = require('sessions')

local leases = {}
local call = redis.call
local OUTAGE_MS = 2000      -- after so long without any heartbeat, Redis was away and the workers may well be alive
local RECOVERING_MS = 1000  -- how long one worker is left to recover a session, before another is asked too
local REMEMBER_RETURN_MS = 30 * Const.DAY_MS
local MOST_WORKERS, MOST_SESSIONS = 1000, 200

local function note_return(worker)
  local key, now = context.prefix .. Key.RETURNED, context.now
  call('ZREMRANGEBYSCORE', key, '-inf', now - REMEMBER_RETURN_MS)
  call('ZADD', key, now, worker)
  for _, session in ipairs(call('SMEMBERS', sessions.of_worker_key(worker))) do
    call('HDEL', sessions.key(session), 'lost_at', 'crowd')
  end
end

-- Gives whether the ledger knew the worker, which it does not at first, nor after its lease ran out.
function leases.renew(request)
  local prefix, now, worker = context.prefix, context.now, request.worker
  local config = prefix .. Key.CONFIG
  if now - (tonumber(call('HGET', config, 'swept')) or now) > OUTAGE_MS then
    call('HSET', config, 'forgiven', now + request.lease - 2 * Const.HEARTBEAT_MS)
  end
  call('HSET', config, 'swept', now)
  call('ZADD', prefix .. Key.LEASES, now + request.lease, worker)
  local known = call('HSET', prefix .. Key.WORKERS, worker, request.info) == 0
  if not known then
    context.app.processes = {}
    if request.since > 0 then note_return(worker) end
  end
  return known
end

-- The sessions to recover, each as {worker, session, whether its grace period is over}.
function leases.expired(grace)
  local prefix, now, found = context.prefix, context.now, {}
  local workers = call('ZRANGE', prefix .. Key.LEASES, '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST_WORKERS)
  if not workers[1] or now < (tonumber(call('HGET', prefix .. Key.CONFIG, 'forgiven')) or 0) then return found end
  for _, worker in ipairs(workers) do
    call('HDEL', prefix .. Key.WORKERS, worker)
    releases.leave(worker)
    local again = math.huge
    for _, session in ipairs(call('SMEMBERS', sessions.of_worker_key(worker))) do
      local lost_at = tonumber(call('HGET', sessions.key(session), 'lost_at'))
      local is_due = not lost_at or now >= lost_at + grace
      if is_due then found[#found + 1] = {worker, session, lost_at ~= nil} end
      again = math.min(again, is_due and now + RECOVERING_MS or lost_at + grace)
    end
    if again < math.huge then call('ZADD', prefix .. Key.LEASES, again, worker) end
    if again == math.huge then call('ZREM', prefix .. Key.LEASES, worker) end
    if #found >= MOST_SESSIONS then break end
  end
  return found
end

function leases.is_alive(worker)
  return redis.call('HEXISTS', context.prefix .. Key.WORKERS, worker) == 1
end

return leases
