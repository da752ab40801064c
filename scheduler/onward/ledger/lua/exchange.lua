-- exchange: a worker process's one round trip. It settles what has finished, claims messages, and starts
-- what comes next. Work that it claims and does not start stays in the ledger as its held work.
--
-- In:  the process's profile; a row of hold, sequence number, room to start, attempts still running, units
--      held, whether it is in a chord's header, and message ids; then the arguments of each settlement.
-- Out: "LOST" if the hold was taken away. Else the time, the policy's revision, the units held, errands for
--      the caller, and each unit that was started. A repeated call gives the same units and changes nothing.

local INLINE_BYTES = 262144
local SERIALS = 1024  -- serials in one exchange, so that a serial tells which exchange started it
local LEASE_MS = 5000

local function profile_of(packed)
  app.profiles[packed] = unpack_record(packed)
  return app.profiles[packed]
end

local function paused_scope(at, queue)
  if app.config_at ~= NOW then read_config() end  -- work that is set aside after its resume would stay there
  local paused = app.config.paused or {}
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

local function fan_out_roots(turn, id, queue)
  local run = load_run(id)
  for _, name in ipairs(run and run.plan.roots or {}) do
    local step = run.plan.steps[name]
    -- Policy may have moved a step since this ref was sent, and a second ref to a unit does no harm.
    if not run.plan.root_queues[queue] or queue_of(step) == queue or override(step.path, 'queue') then
      offer(step_place(run, step))
    end
  end
  route_fresh(turn, true)
end

-- Tries one entry. Gives true if this process is now taken up by it alone.
local function try_start(turn, entry)
  local at, ref = entry, nil
  if type(entry) == 'string' then
    ref = string.sub(entry, string.find(entry, ' ', 1, true) + 1)
    at = locate(ref)
  else
    -- Its record is read again if it is an item's, which other settles of this call do not share.
    ref = entry.ref
    if entry.item then at = locate(ref) else at.unit = step_unit(at.run, at.step) end
  end
  if not at then
    local id, queue = string.match(ref, '^([^|]+)||([^:]+)')
    return id and fan_out_roots(turn, id, queue)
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
      turn.cost, turn.queue = cost_of(at.step, role, at.item), queue
      return not shares
    end
    turn.aside[#turn.aside + 1] = entry
    turn.suspect = turn.suspect or at.unit.alone
  end
end

-- The entries to try, in order: what this call made ready, newest first, then what it claimed or held.
local function next_entry(turn)
  local only = #turn.next == 1 and turn.next[1]
  if only then
    turn.next[1] = nil
    return only
  elseif #turn.next > 0 then
    for i = #turn.next, 1, -1 do turn.stack[#turn.stack + 1], turn.next[i] = turn.next[i], nil end
  end
  if #turn.stack > 0 then return table.remove(turn.stack) end
  if turn.held > 0 then
    local entry = call('LPOP', P .. 'held:' .. turn.hold)
    turn.held = entry and turn.held - 1 or 0
    return entry
  end
end

-- Held work is never left behind work that is slow, of unknown cost, or waiting on others.
local function hold_the_rest(turn, exclusive, claimed)
  local stack = turn.stack
  local is_brisk = exclusive and turn.cost and turn.cost <= (claimed and MESSAGE_COST or CHUNK_COST)
  if is_brisk and not turn.next[1] and not stack[1] then return end
  for i = #turn.next, 1, -1 do stack[#stack + 1] = turn.next[i] end
  if is_brisk then
    for i = 1, #stack do stack[i] = stored_entry(stack[i]) end
    for first = 1, #stack, 2000 do
      turn.held = call('LPUSH', P .. 'held:' .. turn.hold, slice(stack, first, first + 1999))
    end
    return
  end
  local rest = turn.aside
  for i = #stack, 1, -1 do rest[#rest + 1] = stack[i] end
  if turn.held > 0 then release_held(turn.hold) end
  turn.held = exclusive and claimed and share_of(#rest, turn.cost, turn.queue) or 0
  for i = 1, turn.held do rest[i] = stored_entry(rest[i]) end
  if turn.held > 0 then call('RPUSH', P .. 'held:' .. turn.hold, slice(rest, 1, turn.held)) end
  if #rest > turn.held then release(rest, turn.held + 1) end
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

local function read_inputs(run, fields)
  if #fields == 0 then return fields end
  local record, value = run.writes[fields[1]], #fields == 2 and run.writes[fields[2]]
  if record and value then return {record, value} end  -- the step before it, which this call has settled
  return call('HMGET', run.key, unpack(fields))
end

-- All that a worker needs to run a unit. It reads inputs that are many or large by itself.
local function describe(at)
  local run, step = at.run, at.step
  local fields = at.item and step.item_fields or step.fields
  local shared, inputs = run.shared, false
  if shared and shared.fields == fields and shared.head == run.packed_head then
    inputs = shared.inputs
  elseif fields and fits_inline(run, fields) then
    inputs = read_inputs(run, fields)
    -- A map's items all get the same, until the run's next revision.
    if at.item then run.shared = {fields = fields, head = run.packed_head, inputs = inputs} end
  end
  local unit = at.packed or run.writes[step.field] or pack(at.unit)
  if not at.item then return {at.ref, run.packed_head, unit, inputs} end
  local item = at.item
  local key = step.keyed_by and call('HGET', items_key(run, step.keyed_by), 'k:' .. item) or false
  if not step.upstream then
    return {at.ref, run.packed_head, unit, inputs, call('HGET', at.key, 'a:' .. item), false, key}
  end
  local before = call('HMGET', items_key(run, step.upstream), 'v:' .. item, at.field)
  return {at.ref, run.packed_head, unit, inputs, before[1], before[2], key}
end

local function running_in(hold, wanted)
  local entries, found = call('HGETALL', P .. 'hold:' .. hold), {}
  for i = 1, #entries, 2 do
    local serial = tonumber(entries[i])
    if serial and wanted(serial) then
      found[#found + 1] = {serial = serial, ref = string.match(entries[i + 1], '^[^\n]+')}
    end
  end
  -- A process begins its attempts in this order, and recovery takes higher serials for never begun.
  table.sort(found, function(a, b) return a.serial < b.serial end)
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
  if turn.running + #turn.started > 0 then return enqueue(join) end
  return record_message(lane_of(join.run, join.step), {join.ref}, 1, 1)
end

-- One table serves every call, since making tables is much of what a call costs.
local the_turn = {next = {}, stack = {}, aside = {}, started = {}, fresh = {}}

local function begin_turn()
  local turn = the_turn
  if turn.next[1] or turn.stack[1] or turn.aside[1] then turn.next, turn.stack, turn.aside = {}, {}, {} end
  if turn.started[2] then turn.started = {} else turn.started[1] = nil end
  if turn.fresh[1] then turn.fresh = {} end
  turn.join, turn.chords, turn.suspect, fresh = false, false, false, turn.fresh
  return turn
end

local function own_started(turn, hold_key)
  local seq, first = string.format('%d', turn.seq), turn.started[1]
  if #turn.started == 1 then
    return call('HSET', hold_key, 'seq', seq, string.format('%d', first.unit.serial), first.ref)
  end
  local owned = {'seq', seq}
  for i, at in ipairs(turn.started) do
    owned[2 * i + 1], owned[2 * i + 2] = string.format('%d', at.unit.serial), at.ref
  end
  call('HSET', hold_key, unpack(owned))
end

transition('exchange', function(args)
  local profile = app.profiles[args[2]] or profile_of(args[2])
  local hold, seq, room, running, held, in_chord, messages = unpack_record(args[3])
  local hold_key = P .. 'hold:' .. hold
  local last = tonumber(call('HGET', hold_key, 'seq'))
  if last and last >= seq then return repeat_reply(hold, seq) end
  if not last and seq == 1 then
    call('SADD', P .. 'holds:' .. profile.worker, hold)
    call('ZADD', P .. 'leases', 'NX', NOW + LEASE_MS, profile.worker)
  elseif last ~= seq - 1 then
    for i = 4, #args, SETTLEMENT do settle(hold, hold_key, args, i) end
    flush()
    return 'LOST'
  end
  local turn = begin_turn()
  turn.hold, turn.seq, turn.profile, turn.room = hold, seq, profile, room < SERIALS and room or SERIALS
  turn.running, turn.held, turn.in_chord = running, held, in_chord
  for i = 4, #args, SETTLEMENT do
    local at = settle(hold, hold_key, args, i)
    if fresh[1] then route_fresh(turn, not (at and at.item and fresh[1].item)) end
  end
  if run_list[1] then wake_parents() end
  if fresh[1] then route_fresh(turn, false) end
  if messages ~= '' then
    for id in string.gmatch(messages, '%S+') do
      local refs, lane = take_message(id)
      for _, ref in ipairs(refs) do turn.next[#turn.next + 1] = lane .. ' ' .. ref end
    end
  end
  start_next(turn, messages ~= '')
  fresh = nil

  own_started(turn, hold_key)
  local body = turn.join and release_join(turn)
  local undecided = flush(true)
  local errands = (undecided or turn.chords or body or turn.suspect)
    and pack({decide = undecided, chords = turn.chords or nil, body = body or nil, suspect = turn.suspect or nil})
  local reply = {NOW, app.config.revision, turn.held, errands or false, nil}
  local started = turn.started
  for i = 1, #started do reply[4 + i] = describe(started[i]) end
  for i = 1, #started do keep_warm(started[i]) end
  return reply
end)
