-- exchange: a worker process's one round trip. It settles what has finished, claims messages, and starts
-- what comes next. Work that it claims and does not start stays in the ledger as its held work.
--
-- In:  hold, sequence number, profile, room to start, attempts still running, units held, "1" in a chord's
--      header, message ids, then the arguments of each settlement.
-- Out: "LOST" if the hold was taken away. Else the time, the policy's revision, the units held, errands for
--      the caller, and each unit that was started. A repeated call gives the same units and changes nothing.

local INLINE_BYTES = 262144
local SERIALS = 1024  -- serials in one exchange, so that a serial tells which exchange started it
local LEASE_MS = 5000

local function profile_of(packed)
  local profile = app.profiles[packed]
  if not profile then
    profile = unpack_record(packed)
    app.profiles[packed] = profile
  end
  return profile
end

local function paused_scope(at, queue)
  local paused = app.config.paused
  for _, scope in ipairs({'queue:' .. queue, 'flow:' .. at.run.plan.name, 'step:' .. at.step.path}) do
    if paused[scope] then return scope end
  end
end

-- A ref is only a hint. The unit's own state says whether there is anything to start.
local function is_startable(at)
  local unit = at.unit
  if unit.phase ~= 'ready' then
    local waits_its_turn = at.item and (unit.phase == 'staged' or not (unit.phase or unit.status))
    if not waits_its_turn or at.sweep ~= tally_of(at.run, at.step).sweep then return false end
  end
  if is_abandoned(at) and not is_protected(at.step, unit, at.item) then
    if not at.item then need_decision(at.run) end
    return false
  end
  return true
end

local function start(turn, at)
  local unit, head = at.unit, at.run.head
  lift(at)
  if not is_closed(unit) then
    unit.status = 'RUNNING'
    if head.status == 'PENDING' or head.status == 'WAITING' then
      head.status, at.run.revised = head.ended and 'COMPENSATING' or 'RUNNING', true
    end
  end
  unit.phase, unit.worker, unit.started = 'running', turn.profile.worker, NOW
  unit.hold, unit.serial = turn.hold, turn.seq * SERIALS + #turn.started
  save(at)
  turn.started[#turn.started + 1] = at
end

local function fan_out_roots(turn, id, lane)
  local run = load_run(id)
  for _, name in ipairs(run and run.plan.roots or {}) do
    local step = run.plan.steps[name]
    -- Policy may have moved a step since this ref was sent, and a second ref to a unit does no harm.
    if lane_of(run, step) == lane or override(step.path, 'queue') or not run.plan.root_queues[string.match(lane, '^[^:]+')] then
      offer(run, step, id .. '|' .. name)
    end
  end
  route_fresh(turn, true)
end

-- Tries one entry. Gives true if this process is now taken up by it alone.
local function try_start(turn, entry)
  local lane, ref = string.match(entry, '^(%S+) (.+)$')
  local at = locate(ref)
  if not at then
    local id = string.match(ref, '^([^|]+)||')
    return id and fan_out_roots(turn, id, lane)
  end
  if not is_startable(at) then return end
  local role = at.unit.role
  local queue = queue_of(at.step, role)
  local paused = app.config.paused and paused_scope(at, queue)
  if paused then
    call('RPUSH', P .. 'paused:' .. paused, lane_of(at.run, at.step, role) .. ' ' .. ref)
  elseif not turn.profile.queues[queue] then
    post(lane_of(at.run, at.step, role), ref)
  else
    local shares = not at.unit.alone and can_share(turn.profile, at.step, role, at.item)
    if shares or turn.running + #turn.started == 0 then
      start(turn, at)
      turn.cost, turn.lane = cost_of(at.step, role, at.item), lane
      return not shares
    end
    turn.aside[#turn.aside + 1] = entry
    turn.suspect = turn.suspect or at.unit.alone
  end
end

-- The entries to try, in order: what this call made ready, newest first, then what it claimed or held.
local function next_entry(turn)
  if #turn.next > 0 then
    for i = #turn.next, 1, -1 do turn.stack[#turn.stack + 1], turn.next[i] = turn.next[i], nil end
  end
  if #turn.stack > 0 then return table.remove(turn.stack) end
  if turn.held > 0 then
    local entry = call('LPOP', turn.held_key)
    turn.held = entry and turn.held - 1 or 0
    return entry
  end
end

-- Held work is never left behind work that is slow, of unknown cost, or waiting on others.
local function hold_the_rest(turn, exclusive, claimed)
  local stack = turn.stack
  for i = #turn.next, 1, -1 do stack[#stack + 1] = turn.next[i] end
  if exclusive and turn.cost and turn.cost <= (claimed and MESSAGE_COST or CHUNK_COST) then
    for first = 1, #stack, 2000 do turn.held = call('LPUSH', turn.held_key, slice(stack, first, first + 1999)) end
    return
  end
  local rest = turn.aside
  for i = #stack, 1, -1 do rest[#rest + 1] = stack[i] end
  if turn.held > 0 then release_held(turn.hold) end
  turn.held = exclusive and claimed and share_of(#rest, turn.cost, turn.lane) or 0
  if turn.held > 0 then call('RPUSH', turn.held_key, slice(rest, 1, turn.held)) end
  if #rest > turn.held then release(turn.held > 0 and {slice(rest, turn.held + 1, #rest)} or rest) end
end

local function start_next(turn, claimed)
  local exclusive = false
  while not exclusive and #turn.started < turn.room do
    local entry = next_entry(turn)
    if not entry then break end
    exclusive = try_start(turn, entry)
  end
  hold_the_rest(turn, exclusive, claimed)
end

local function fits_inline(run, fields)
  if (run.head.bytes or 0) <= INLINE_BYTES then return true end
  local size = 0
  for _, field in ipairs(fields) do size = size + call('HSTRLEN', run.key, field) end
  return size <= INLINE_BYTES
end

-- All that a worker needs to run a unit. It reads inputs that are many or large by itself.
local function describe(at)
  local run, step = at.run, at.step
  local fields = at.item and step.item_fields or step.fields
  local inputs = false
  if fields and fits_inline(run, fields) then
    inputs = #fields == 0 and {} or call('HMGET', run.key, unpack(fields))
  end
  local unit = at.packed or run.writes[step.field] or pack(at.unit)
  if not at.item then return {at.ref, run.packed_head, unit, inputs} end
  local item = at.item
  local argument = step.upstream and call('HMGET', items_key(run, step.upstream), 'v:' .. item, 's:' .. item)
    or {call('HGET', at.key, 'a:' .. item), false}
  local key = step.keyed_by and call('HGET', items_key(run, step.keyed_by), 'k:' .. item)
  return {at.ref, run.packed_head, unit, inputs, argument[1], argument[2], key or false}
end

local function running_in(hold, wanted)
  local entries, found = call('HGETALL', P .. 'hold:' .. hold), {}
  for i = 1, #entries, 2 do
    local serial = tonumber(entries[i])
    if serial and wanted(serial) then
      found[#found + 1] = {serial = serial, ref = string.match(entries[i + 1], '^[^\n]+')}
    end
  end
  return found
end

local function repeat_reply(hold, seq)
  local reply = {NOW, app.config.revision, call('LLEN', P .. 'held:' .. hold), false}
  for _, entry in ipairs(running_in(hold, function(serial) return serial >= seq * SERIALS end)) do
    local at = locate(entry.ref)
    if owns(at, hold, entry.serial) then
      reply[#reply + 1] = describe(at)
    else
      call('HDEL', P .. 'hold:' .. hold, entry.serial)
    end
  end
  return reply
end

-- The last branch of a chord releases its body, unless this process has other work to get on with first.
local function release_join(turn)
  local join = turn.join
  if turn.running + #turn.started > 0 then return post(join.lane, join.ref) end
  return record_message(join.lane, {join.ref}, 1, 1)
end

transition('exchange', function(args)
  local hold, seq, profile = args[2], tonumber(args[3]), profile_of(args[4])
  local hold_key = P .. 'hold:' .. hold
  local last = tonumber(call('HGET', hold_key, 'seq'))
  if last and last >= seq then return repeat_reply(hold, seq) end
  if not last and seq == 1 then
    call('SADD', P .. 'holds:' .. profile.worker, hold)
    call('ZADD', P .. 'leases', 'NX', NOW + LEASE_MS, profile.worker)
  elseif last ~= seq - 1 then
    for i = 10, #args, SETTLEMENT do settle(hold, hold_key, args, i) end
    flush()
    return 'LOST'
  end
  local turn = {
    hold = hold, seq = seq, profile = profile, room = math.min(tonumber(args[5]), SERIALS),
    running = tonumber(args[6]), held = tonumber(args[7]), held_key = P .. 'held:' .. hold,
    in_chord = args[8] == '1', next = {}, stack = {}, aside = {}, started = {},
  }
  fresh = {}
  for i = 10, #args, SETTLEMENT do
    settle(hold, hold_key, args, i)
    if #fresh > 0 then route_fresh(turn, not is_item_ref(args[i]) or not is_item_ref(fresh[1].ref)) end
  end
  wake_parents()
  route_fresh(turn, false)
  for id in string.gmatch(args[9], '%S+') do
    local refs, lane = take_message(id)
    for _, ref in ipairs(refs) do keep(turn, lane, ref) end
  end
  start_next(turn, args[9] ~= '')
  fresh = nil

  local owned = {'seq', args[3]}
  for _, at in ipairs(turn.started) do
    owned[#owned + 1] = string.format('%d', at.unit.serial)
    owned[#owned + 1] = at.ref
  end
  call('HSET', hold_key, unpack(owned))
  local body = turn.join and release_join(turn)
  local undecided = flush(true)
  local errands = (undecided or turn.chords or body or turn.suspect)
    and pack({decide = undecided, chords = turn.chords, body = body, suspect = turn.suspect})
  local reply = {NOW, app.config.revision, turn.held, errands or false}
  for i, at in ipairs(turn.started) do reply[4 + i] = describe(at) end
  return reply
end)
