-- beat: a worker renews its lease, learns what it must stop, and sweeps.
--
-- In:  {worker, info (when it has changed), since (its last beat), room (for decisions), probe (a channel and
--      a message that find out whether anyone listens to events)}.
-- Out: {now, revision, known, holds (each with its stops), decide, dead, listeners, next}.

local RENEW_MS = 1000
local CHORES_MS = 500
local PAUSE_MS = 2000
local STOPS_MS = 10000
local INSPECTIONS = 500  -- the most attempts that one beat looks at

-- When nobody could beat for a while, Redis was away and the workers may well be alive.
local function forgive_pause()
  local swept = tonumber(call('HGET', P .. 'config', 'swept')) or NOW
  if NOW - swept > PAUSE_MS then call('HSET', P .. 'config', 'forgiven', NOW + LEASE_MS - RENEW_MS) end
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

-- The holds that are still to be searched for unwanted attempts. A large one takes several beats.
local function searches_for(wish, holds)
  app.searches = app.searches or {}
  local searches = app.searches[wish.worker] or {}
  local missed_news = NOW - wish.since > STOPS_MS / 2 or (searches.at and searches.at ~= wish.since)
  local stopped
  if missed_news then
    searches = {}
  else
    for _, id in ipairs(call('ZRANGE', P .. 'stops', wish.since, '+inf', 'BYSCORE', 'LIMIT', 0, INSPECTIONS + 1)) do
      stopped = stopped or {count = 0}
      stopped[id], stopped.count = true, stopped.count + 1
    end
  end
  if missed_news or stopped then
    -- With no list of runs, every attempt is looked at.
    local only = stopped and stopped.count <= INSPECTIONS and #searches <= #holds and stopped or nil
    for i = #searches, #holds + 1, -1 do searches[i] = nil end
    for _, hold in ipairs(holds) do searches[#searches + 1] = {hold = hold, cursor = '0', only = only} end
  end
  return searches
end

-- Each of a worker's holds with its sequence number, and the attempts in them that nobody awaits.
local function inspect_holds(wish)
  local ids, holds, by_id = call('SMEMBERS', P .. 'holds:' .. wish.worker), {}, {}
  for i, id in ipairs(ids) do
    holds[i] = {id = id, seq = tonumber(call('HGET', P .. 'hold:' .. id, 'seq')) or -1, stops = {}}
    by_id[id] = holds[i]
  end
  local searches, budget = searches_for(wish, ids), INSPECTIONS
  while searches[1] and budget > 0 do
    local search = searches[1]
    local page = by_id[search.hold] and call('HSCAN', P .. 'hold:' .. search.hold, search.cursor, 'COUNT', budget)
      or {'0', {}}
    for i = 1, #page[2], 2 do
      local entry = {serial = tonumber(page[2][i]), ref = string.match(page[2][i + 1], '^[^\n]+')}
      local concerned = entry.serial and (not search.only or search.only[string.match(entry.ref, '^[^|]+')])
      if concerned and is_unwanted(search.hold, entry) then table.insert(by_id[search.hold].stops, entry.serial) end
    end
    search.cursor, budget = page[1], budget - #page[2] / 2
    if search.cursor == '0' then table.remove(searches, 1) end
  end
  searches.at = NOW
  app.searches[wish.worker] = searches[1] and searches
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
  reply.next = app.searches[wish.worker] and NOW or next_due()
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
