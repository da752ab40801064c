-- Limits and breakers, shared by all workers.
--
-- A permit belongs to an entry of a hold, so it comes back however that attempt ends. Work that is refused
-- waits in its key's own list, and is woken when there is room.

local WOKEN_MS = 2000  -- how long room is kept for woken work that does not come to take it

local function load_limit(name)
  local key = P .. 'limit:' .. name
  local packed = call('GET', key)
  local limit = packed and unpack_record(packed) or {running = 0}
  if limit.rate then
    limit.tokens = math.min(limit.burst, limit.tokens + (NOW - limit.at) * limit.rate / 1000)
  end
  limit.at = NOW
  return limit, key
end

local function has_room(limit, cost, ahead)
  if limit.concurrency and limit.running + ahead >= limit.concurrency then return false end
  return not limit.rate or limit.tokens >= math.min(cost, limit.burst) + ahead * cost
end

local function first_waiter(key)
  local cost, ref = string.match(call('LINDEX', key .. ':waiting', 0) or '', '^(%S+) (.+)$')
  return tonumber(cost), ref
end

-- Wakes as many waiters as there is room for, stores the limit, and says when to look at it again.
-- `probing` wakes one regardless, which then brings the numbers of a changed policy.
local function pump(name, limit, key, probing)
  call('ZREMRANGEBYSCORE', key .. ':woken', '-inf', NOW)
  local woken = call('ZCARD', key .. ':woken')
  local cost, ref = first_waiter(key)
  for _ = 1, BATCH do
    if not ref or not (probing or has_room(limit, cost, woken)) then break end
    call('LPOP', key .. ':waiting')
    local at = locate(ref)
    if at and at.unit.phase == 'limited' then
      make_ready(at)
      call('ZADD', key .. ':woken', NOW + WOKEN_MS, ref)
      woken, probing = woken + 1, false
    end
    cost, ref = first_waiter(key)
  end
  local wait = woken > 0 and WOKEN_MS or nil
  if ref and has_room(limit, cost, woken) then
    wait = 0
  elseif limit.rate then
    local short = (ref and math.min(cost * (woken + 1), limit.burst) or limit.burst) - limit.tokens
    if short > 0 then wait = math.min(wait or math.huge, math.ceil(short * 1000 / limit.rate)) end
  end
  if wait or ref then
    call('ZADD', P .. 'limits', NOW + (wait or DAY), name)
  else
    call('ZREM', P .. 'limits', name)
  end
  if wait or ref or limit.running > 0 then call('SET', key, pack(limit)) else call('DEL', key) end
end

local function return_permit(name)
  local limit, key = load_limit(name)
  limit.running = math.max(0, limit.running - 1)
  pump(name, limit, key)
end

local function load_breaker(step)
  local packed = call('HGET', P .. 'breakers', step.path)
  return packed and unpack_record(packed) or {failures = 0}
end

local function tell_breaker(step, news)
  if news.healthy then return call('HDEL', P .. 'breakers', step.path) end
  local breaker = load_breaker(step)
  breaker.failures = breaker.failures + 1
  if breaker.failures >= news.failures then breaker.opens_at = NOW + news.reset end
  call('HSET', P .. 'breakers', step.path, pack(breaker))
end

-- How long an open breaker refuses this attempt, or nil. Once it is due, one attempt goes through as a probe.
local function breaker_wait(step, hold_key, serial)
  local breaker = load_breaker(step)
  if not breaker.opens_at then return nil end
  if NOW < breaker.opens_at then return breaker.opens_at - NOW end
  local probing = breaker.hold and call('HEXISTS', breaker.hold, breaker.serial) == 1
  if probing and not (breaker.hold == hold_key and breaker.serial == serial) then return 250 end
  breaker.hold, breaker.serial = hold_key, serial
  call('HSET', P .. 'breakers', step.path, pack(breaker))
end

-- acquire: asks a step's breaker and limit to let a started attempt make its call.
--
-- In:  hold, serial, and {breaker, name, cost, concurrency, rate}.
-- Out: "GO"; "QUEUED", after which the attempt no longer owns the unit; or the ms that the breaker stays open.
transition('acquire', function(args)
  local hold_key, serial, wish = P .. 'hold:' .. args[2], args[3], unpack_record(args[4])
  local ref, permit = string.match(call('HGET', hold_key, serial) or '', '^([^\n]+)\n?(.*)$')
  if not ref then return 'QUEUED' end
  if permit ~= '' then return 'GO' end
  local at = locate(ref)
  if not at or at.unit.hold ~= args[2] or at.unit.serial ~= tonumber(serial) then
    call('HDEL', hold_key, serial)
    return 'QUEUED'
  end
  local wait = wish.breaker and breaker_wait(at.step, hold_key, serial)
  if wait or not wish.name then return wait or 'GO' end

  local limit, key = load_limit(wish.name)
  limit.concurrency, limit.rate, limit.burst = wish.concurrency, wish.rate, math.max(wish.rate or 1, 1)
  limit.tokens = math.min(limit.tokens or limit.burst, limit.burst)
  local woken = call('ZREM', key .. ':woken', ref) == 1
  local ahead = woken and 0 or call('ZCARD', key .. ':woken')
  local granted = (woken or not first_waiter(key)) and has_room(limit, wish.cost, ahead)
  if granted then
    limit.running = limit.running + 1
    if limit.rate then limit.tokens = limit.tokens - wish.cost end
    call('HSET', hold_key, serial, ref .. '\n' .. wish.name)
  else
    call('HDEL', hold_key, serial)
    call(woken and 'LPUSH' or 'RPUSH', key .. ':waiting', wish.cost .. ' ' .. ref)
    lift(at)
    local unit = at.unit
    if unit.status == 'RUNNING' then unit.status = unit.error and 'FAILED_RETRYABLE' or nil end
    unit.phase, unit.hold, unit.serial = 'limited', nil, nil
    save(at)
    if is_abandoned(at) then need_decision(at.run) end
  end
  pump(wish.name, limit, key)
  flush()
  return granted and 'GO' or 'QUEUED'
end)
