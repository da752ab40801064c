-- Limits and breakers, shared by all workers.
--
-- A permit belongs to an entry of a hold, so it comes back however that attempt ends. Work that is refused
-- waits in its key's own list. When there is room it is woken: it goes to the back of its queue, so that keys
-- take turns, and the room is kept for it.

local load_limit, pump, return_permit, tell_breaker

do
  local WOKEN_MS = 2000  -- how long room is kept for woken work that does not come to take it
  local REFILL_MS = 25   -- empty buckets rest until a multiple of this, so that work is woken in batches

  function load_limit(name)
    local key = P .. 'limit:' .. name
    local packed = call('GET', key)
    local limit = packed and unpack_record(packed) or {running = 0, waiting = 0, woken = 0, kept = 0, behind = 0}
    if limit.rate then
      limit.tokens = math.min(limit.burst, limit.tokens + math.max(NOW - limit.at, 0) * limit.rate / 1000)
    end
    limit.at = NOW
    return limit, key
  end

  -- Changes a count of one key, and its sum over all of the limit's keys.
  local function count(name, limit, what, amount)
    local field = string.match(name, '^[^:]+') .. '|' .. what
    limit[what] = limit[what] + amount
    if call('HINCRBY', P .. 'limit::totals', field, amount) <= 0 then call('HDEL', P .. 'limit::totals', field) end
  end

  -- The tokens that a call lacks, beside those that are `kept`. One that costs more than the burst runs into debt.
  local function shortfall(limit, cost, kept)
    return limit.rate and math.min(cost, limit.burst) + kept - limit.tokens or 0
  end

  local function has_slot(limit, woken)
    return not limit.concurrency or limit.running + woken < limit.concurrency
  end

  local function has_spare_room(limit, cost)
    return has_slot(limit, limit.woken) and shortfall(limit, cost, limit.kept) <= 0
  end

  local function give_up_room(limit, units, tokens)
    limit.woken = limit.woken - units
    limit.kept = limit.woken > 0 and math.max(limit.kept - tokens, 0) or 0
    limit.behind = math.min(limit.behind, limit.woken)
  end

  -- Wakes as many waiters as there is room for, and gives the cost of the first one left.
  -- `probing` wakes one regardless, which then brings the numbers of a changed policy.
  local function wake_waiters(name, limit, key, probing)
    local taken, first_cost = 0, nil
    while taken < limit.waiting do
      local cost, ref = string.match(call('LINDEX', key .. ':waiting', 0) or '0 gone', '^(%S+) (.+)$')
      cost = tonumber(cost)
      if taken == BATCH or not (probing or has_spare_room(limit, cost)) then
        first_cost = cost
        break
      end
      call('LPOP', key .. ':waiting')
      taken = taken + 1
      local at = locate(ref)
      if at and at.unit.phase == 'limited' then
        lift(at)
        at.unit.phase, at.unit.woken = 'ready', true
        save(at)
        enqueue(at)
        -- What nobody awaits any more will not come for its room.
        local comes = not is_abandoned(at) or is_protected(at.step, at.unit, at.item)
        if comes and call('ZADD', key .. ':woken', NOW + WOKEN_MS, ref) == 1 then
          limit.woken, limit.behind, limit.kept = limit.woken + 1, limit.behind + 1, limit.kept + cost
          probing = false
        end
      end
    end
    if taken > 0 then count(name, limit, 'waiting', -taken) end
    return first_cost
  end

  local function round_up(time, grain)
    return math.ceil(time / grain) * grain
  end

  -- When to look at a limit again, or nil if it has nothing to remember but its running attempts.
  local function next_look(limit, first_cost)
    local lapse = limit.woken > 0 and NOW + WOKEN_MS or nil
    if not first_cost then
      local used = limit.rate and limit.burst - limit.tokens or 0
      return lapse or (used > 0 and round_up(NOW + used * 1000 / limit.rate, 1000)) or nil
    end
    local short = shortfall(limit, first_cost, limit.kept)
    if not has_slot(limit, limit.woken) or (short > 0 and short > limit.burst - limit.tokens + 1e-6) then
      return lapse or NOW + DAY  -- only a permit that is taken or comes back can help
    end
    if short <= 0 then return NOW end
    limit.rests = math.min(round_up(NOW + short * 1000 / limit.rate, REFILL_MS), lapse or math.huge)
    return limit.rests
  end

  -- Ends every change to a limit: wakes what fits, and stores it.
  function pump(name, limit, key, probing)
    local lapsed = limit.woken > 0 and call('ZREMRANGEBYSCORE', key .. ':woken', '-inf', NOW) or 0
    if lapsed > 0 then give_up_room(limit, lapsed, limit.kept * lapsed / limit.woken) end
    -- A change of policy gives every limit the time 0, which must not be overwritten before the sweep sees it.
    probing = probing or (limit.rests and call('ZSCORE', P .. 'limits', name) == '0')
    if probing or (limit.rests and limit.rests <= NOW) then limit.rests = nil end
    local look = limit.rests or next_look(limit, wake_waiters(name, limit, key, probing))
    if look then
      call('ZADD', P .. 'limits', look, name)
    else
      call('ZREM', P .. 'limits', name)
    end
    if look or limit.running > 0 then call('SET', key, pack(limit)) else call('DEL', key) end
  end

  function return_permit(name)
    local limit, key = load_limit(name)
    if limit.running > 0 then count(name, limit, 'running', -1) end
    pump(name, limit, key)
  end

  -- A newcomer that must wait gives its turn to woken work of its key, which may be far back in a long queue.
  local function promote(limit, key)
    local lanes, left = {}, math.max(limit.behind - BATCH, 0)
    for _, ref in ipairs(call('ZRANGE', key .. ':woken', -limit.behind, -left - 1)) do
      local at = locate(ref)
      if at and at.unit.phase == 'ready' then
        local lane = lane_of(at.run, at.step, at.unit.role)
        lanes[lane] = lanes[lane] or {}
        table.insert(lanes[lane], ref)
      end
    end
    limit.behind = left
    for lane, refs in pairs(lanes) do hand_back(lane, refs) end
  end

  local function make_wait(at, name, limit, key, cost)
    local unit = at.unit
    call(unit.woken and 'LPUSH' or 'RPUSH', key .. ':waiting', cost .. ' ' .. at.ref)
    count(name, limit, 'waiting', 1)
    if limit.behind > 0 and not unit.woken then promote(limit, key) end
    lift(at)
    if unit.status == 'RUNNING' then unit.status = unit.error and 'FAILED_RETRYABLE' or nil end
    unit.phase, unit.hold, unit.serial, unit.woken = 'limited', nil, nil, nil
    save(at)
    if is_abandoned(at) then need_decision(at.run) end
  end

  local function load_breaker(step)
    local packed = call('HGET', P .. 'breakers', step.path)
    return packed and unpack_record(packed) or {failures = 0}
  end

  function tell_breaker(step, news)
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
    if probing and not (breaker.hold == hold_key and breaker.serial == serial) then
      -- The longer the probe takes, the less often the others ask.
      return math.min(math.max(NOW - breaker.probed, 100), 5000)
    end
    breaker.hold, breaker.serial, breaker.probed = hold_key, serial, NOW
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
    local answer = wish.breaker and breaker_wait(at.step, hold_key, serial)
    local name, cost, woken = wish.name, wish.cost, at.unit.woken
    if not name or (answer and not woken) then return answer or 'GO' end

    local limit, key = load_limit(name)
    if limit.rate ~= wish.rate then limit.rests = nil end
    limit.concurrency, limit.rate, limit.burst = wish.concurrency, wish.rate, math.max(wish.rate or 1, 1)
    limit.tokens = math.min(limit.tokens or limit.burst, limit.burst)
    if woken and call('ZREM', key .. ':woken', ref) == 1 then give_up_room(limit, 1, cost) end
    if not answer then
      local has_room = has_slot(limit, 0) and shortfall(limit, cost, 0) <= 0
      if has_room and (woken or (limit.waiting == 0 and has_spare_room(limit, cost))) then
        count(name, limit, 'running', 1)
        if limit.rate then limit.tokens = limit.tokens - cost end
        call('HSET', hold_key, serial, ref .. '\n' .. name)
        answer = 'GO'
      else
        call('HDEL', hold_key, serial)
        make_wait(at, name, limit, key, cost)
        answer = 'QUEUED'
      end
    end
    pump(name, limit, key)
    flush()
    return answer
  end)
end
