-- beat: a worker renews its lease, learns what it must stop, and sweeps.
--
-- In:  {worker, info (when it has changed), since (its last beat), room (for decisions), probe (a channel and
--      a message that find out whether anyone listens to events)}.
-- Out: {now, revision, known, holds, stops, decide, dead, listeners, next}.

local RENEW_MS = 1000
local CHORES_MS = 500
local PAUSE_MS = 2000
local STOPS_MS = 10000

-- When nobody could beat for a while, Redis was away and the workers may well be alive.
local function forgive_pause()
  local swept = tonumber(call('HGET', P .. 'config', 'swept')) or NOW
  if NOW - swept <= PAUSE_MS then return end
  for _, worker in ipairs(call('ZRANGE', P .. 'leases', 0, -1)) do
    call('ZADD', P .. 'leases', 'GT', NOW + LEASE_MS - RENEW_MS, worker)
  end
end

local function do_chores()
  app.chores_at = NOW
  forgive_pause()
  call('HSET', P .. 'config', 'swept', NOW)
  call('ZREMRANGEBYSCORE', P .. 'stops', '-inf', NOW - STOPS_MS)
  for _, lane in ipairs(call('SMEMBERS', P .. 'lanes')) do find_vanished(lane) end
  write_stats()
end

local function renew(wish)
  local expires = tonumber(call('ZSCORE', P .. 'leases', wish.worker)) or 0
  if expires - NOW <= LEASE_MS - RENEW_MS then call('ZADD', P .. 'leases', NOW + LEASE_MS, wish.worker) end
  if wish.info then
    call('HSET', P .. 'workers', wish.worker, wish.info)
    app.slots = {}
  end
  return call('HEXISTS', P .. 'workers', wish.worker) == 1
end

local function is_unwanted(hold, entry)
  local at = locate(entry.ref)
  if not owns(at, hold, entry.serial) then return true end
  return at.item and is_abandoned(at) and not is_protected(at.step, at.unit, true)
end

-- Each of a worker's holds with its sequence number, and the attempts in them that nobody awaits.
local function inspect_holds(wish)
  local recheck_all = NOW - wish.since > STOPS_MS / 2
  local stopped, any = {}, recheck_all
  for _, id in ipairs(call('ZRANGE', P .. 'stops', wish.since, '+inf', 'BYSCORE')) do stopped[id], any = true, true end
  local holds = {}
  for _, hold in ipairs(call('SMEMBERS', P .. 'holds:' .. wish.worker)) do
    local stops = {}
    for _, entry in ipairs(any and running_in(hold, tonumber) or {}) do
      if (recheck_all or stopped[string.match(entry.ref, '^[^|]+')]) and is_unwanted(hold, entry) then
        stops[#stops + 1] = entry.serial
      end
    end
    holds[#holds + 1] = {id = hold, seq = tonumber(call('HGET', P .. 'hold:' .. hold, 'seq')) or -1, stops = stops}
  end
  return holds
end

transition('beat', function(args)
  local wish = unpack_record(args[2])
  if math.abs(NOW - (app.chores_at or 0)) >= CHORES_MS then do_chores() end
  local reply = {now = NOW, revision = app.config.revision, known = renew(wish), holds = inspect_holds(wish)}
  if wish.probe then reply.listeners = call('PUBLISH', wish.probe[1], wish.probe[2]) end
  reply.decide = sweep_due(wish.room)
  reply.dead = wish.room > 0 and sweep_leases() or {}
  sweep_limits()
  sweep_expired()
  resend_vanished()
  flush()
  reply.next = next_due()
  return pack(reply)
end)

-- leave: a worker that has stopped gives up its lease. Anything that it still holds is swept at once.
transition('leave', function(args)
  call('HDEL', P .. 'workers', args[2])
  if call('EXISTS', P .. 'holds:' .. args[2]) == 1 then
    call('ZADD', P .. 'leases', 0, args[2])
  else
    call('ZREM', P .. 'leases', args[2])
  end
  app.slots = {}
  write_stats()
end)
