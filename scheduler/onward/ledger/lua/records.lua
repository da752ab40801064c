-- Runs, units and tallies: loaded once a call, and written back when it ends.
--
-- A ref names a unit: "run|step" or "run|step|item". A place is a ref with its run, step and unit loaded.
-- Records omit their defaults: no status is PENDING, no phase is idle, and no role is "run".

local ANSWERED = {SUCCESS = true, DEGRADED = true, COMPENSATED = true}
local UNFINISHED = {PENDING = true, RUNNING = true, FAILED_RETRYABLE = true}
local AFTERMATH = {compensate = true, undo = true}

local function is_closed(unit)
  return not UNFINISHED[unit.status or 'PENDING']
end

-- Whether work goes on although nobody awaits it: a write under way or in doubt, a child, an aftermath.
local function is_protected(step, unit, is_item)
  if not unit.phase then return false end
  if AFTERMATH[unit.role or ''] then return true end
  if (step.map and not is_item) or unit.phase == 'staged' then return false end
  return unit.unsure or unit.children or (unit.phase == 'running' and (step.effect or step.nested)) or false
end

local function enlist(run)
  local head = run.head
  run.was_status, run.was_ended, run.was_settled = head.status, head.ended, head.settled
  run.was_expiring = head.settled and not head.letters and not head.parent
  runs[run.id], run_list[#run_list + 1] = run, run
  return run
end

local function adopt_run(id, key, head, plan)
  -- The fields that are set later are named here, so that the table is sized once.
  return enlist({
    id = id, key = key, head = head, plan = plan, units = {}, writes = {}, packed_head = nil, revised = nil,
    tallies = nil, was_status = nil, was_ended = nil, was_settled = nil, was_expiring = nil,
  })
end

-- A run that a worker is in the middle of stays decoded from one call to the next. Every change to a step
-- changes the head's revision, so the copy is good for as long as the stored head is the same.
local WARM_RUNS = 4096

local function cool_down()
  app.warm, app.decoded, app.warm_count, app.warm_since = {}, {}, 0, app.config_at
end

-- Items and tallies change without a new revision, so they are kept by their stored form instead.
local function keep_decoded(packed, record)
  app.decoded[packed], app.warm_count = record, app.warm_count + 1
end

local function take_decoded(packed)
  local record = app.decoded[packed]
  if not record then return unpack_record(packed) end
  app.decoded[packed], app.warm_count = nil, app.warm_count - 1
  return record
end

local function keep_warm(at)
  local run = at.run
  if app.warm_count >= WARM_RUNS then cool_down() end
  if at.item then keep_decoded(at.packed, at.unit) end
  if app.warm[run.id] then return end
  local packed_tally = run.writes[at.step.tally_field]
  if packed_tally then keep_decoded(packed_tally, run.tallies[at.step.name]) end
  run.writes = {head = nil, input = nil, third = nil}  -- room for four, so that it is seldom resized
  run.revised, run.undecided, run.wake, run.tallies = nil, nil, nil, nil
  app.warm[run.id], app.warm_count = run, app.warm_count + 1
end

local function take_warm(id)
  if app.warm_since ~= app.config_at then cool_down() end
  local run = app.warm[id]
  if not run then return nil end
  app.warm[id], app.warm_count = nil, app.warm_count - 1  -- a call that fails leaves no half-changed copy
  return call('HGET', run.key, 'head') == run.packed_head and enlist(run) or nil
end

local function decode_unit(step, packed)
  if packed then return unpack_record(packed) end
  -- A first step is ready from the start, without a record that says so.
  if not step.root then return {} end
  return {phase = 'ready', status = nil, worker = nil, started = nil, hold = nil, serial = nil}
end

-- `name` is a step that the caller is about to need, which comes along in the same read.
local function load_run(id, name)
  local run = runs[id]
  if run ~= nil then return run end
  run = take_warm(id)
  if run then return run end
  local key = P .. 'run:' .. id
  local stored = call('HMGET', key, 'head', 's:' .. (name or ''))
  local head = stored[1] and unpack_record(stored[1])
  local plan = head and wiring(head.plan)
  if not plan then return false end
  run = adopt_run(id, key, head, plan)
  run.packed_head = stored[1]
  local step = name and plan.steps[name]
  if step then run.units[name] = decode_unit(step, stored[2]) end
  return run
end

local function step_unit(run, step)
  local unit = run.units[step.name]
  if not unit then
    unit = decode_unit(step, call('HGET', run.key, step.field))
    run.units[step.name] = unit
  end
  return unit
end

local function step_place(run, step)
  return {run = run, step = step, ref = run.id .. '|' .. step.name, unit = step_unit(run, step)}
end

local function items_key(run, name)
  return run.key .. ':items:' .. name
end

local function place_of(ref, id, name, item, sweep)
  local run = id and load_run(id, name)
  local step = run and run.plan.steps[name]
  if not step then return nil end
  if item == '' then return {run = run, step = step, ref = ref, unit = step_unit(run, step)} end
  local key, field = items_key(run, name), 's:' .. item
  local packed = call('HGET', key, field)
  return {
    run = run, step = step, item = item, key = key, field = field, sweep = sweep ~= '' and tonumber(sweep),
    ref = sweep == '' and ref or id .. '|' .. name .. '|' .. item,
    packed = nil,
    unit = packed and take_decoded(packed)
      or {status = nil, phase = nil, worker = nil, started = nil, hold = nil, serial = nil},
  }
end

-- The place of a ref, or nil if its run or step is gone. A map's own refs end in the sweep that made them.
local function locate(ref)
  return place_of(ref, string.match(ref, '^([^|]+)|([^|]+)|?(%d*)|?(%d*)$'))
end

local function tally_of(run, step)
  run.tallies = run.tallies or {[step.name] = false}
  local tally = run.tallies[step.name]
  if not tally then
    local packed = call('HGET', run.key, step.tally_field)
    tally = packed and take_decoded(packed) or {}
    run.tallies[step.name] = tally
  end
  return tally
end

local function add(tally, name, amount)
  local sum = (tally[name] or 0) + amount
  tally[name] = sum ~= 0 and sum or nil
end

local function revise(run)
  run.revised = true
end

-- Adds an item to its map's counts, or with sign -1 takes it out.
local function count_item(at, sign)
  local unit, step = at.unit, at.step
  local status, phase = unit.status, unit.phase
  if not status and not phase and not unit.spawned then return end
  local tally, closed = tally_of(at.run, step), status and not UNFINISHED[status]
  at.run.writes[step.tally_field] = tally
  if phase == 'running' then add(tally, 'running', sign) end
  if unit.asks then add(tally, 'asking', sign) end
  if phase and is_protected(step, unit, true) then
    -- A decision that saw no write under way must not stand.
    if not tally.busy then revise(at.run) end
    add(tally, 'busy', sign)
  end
  if unit.spawned and not unit.undone then add(tally, 'spawned', sign) end
  if unit.unsure and (closed or phase == 'staged') then add(tally, 'unsure', sign) end
  if not closed then return end
  add(tally, 'closed', sign)
  if ANSWERED[status] or unit.draft then add(tally, 'valued', sign) end
  if ANSWERED[status] then
    add(tally, 'ok', sign)
    if status == 'DEGRADED' then add(tally, 'degraded', sign) end
    if status == 'COMPENSATED' then add(tally, 'repaired', sign) end
    if status ~= 'SUCCESS' or unit.untrusted then add(tally, 'untrusted', sign) end
    if unit.gap then add(tally, 'gaps', sign) end
  elseif status == 'COMPENSATING' then
    add(tally, 'repairing', sign)
  elseif status == 'UNDONE' then
    add(tally, 'undone', sign)
  elseif unit.error then
    local is_fault = status ~= 'BLOCKED' and unit.error.kind ~= 'gap'
    if sign > 0 and (not tally.error or (is_fault and not tally.faults)) then tally.error = unit.error end
    if is_fault then add(tally, 'faults', sign) end
    if status == 'BLOCKED' then add(tally, 'blocked', sign) end
  end
  if unit.stuck then
    add(tally, unit.role == 'undo' and 'undo_failed' or 'compensation_failed', sign)
    if sign > 0 then tally.stuck = unit.stuck end
  end
end

-- A unit is changed between `lift` and `save`.
local function lift(at)
  if at.unit.phase == 'delayed' then call('ZREM', P .. 'due', 'unit|' .. at.ref) end
  if at.item then count_item(at, -1) end
end

-- `packed` is the unit as it is stored, if the caller has that at hand.
local function save(at, value, packed)
  local run = at.run
  if at.item then
    count_item(at, 1)
    at.packed = packed or pack(at.unit)
    if value then
      call('HSET', at.key, at.field, at.packed, 'v:' .. at.item, value)
    else
      call('HSET', at.key, at.field, at.packed)
    end
    return
  end
  run.units[at.step.name], run.writes[at.step.field], run.revised = at.unit, packed or at.unit, true
  if value then
    run.writes[at.step.value_field] = value
    run.head.bytes = (run.head.bytes or 0) + #value
  end
end

-- Hands the run to the coordinator.
local function need_decision(run)
  run.undecided, run.revised = true, true
end

local function wake_at(run, time)
  run.wake = math.min(run.wake or time, time)
end

-- Whether the run has stopped waiting for this unit.
local function is_abandoned(at)
  local head = at.run.head
  if head.cancelled or head.overdue or (head.deadline and NOW >= head.deadline) then return true end
  if not at.item then return at.unit.halted end
  local map = step_unit(at.run, at.step)
  return map.halted or map.phase ~= 'open' or map.role ~= nil
end
