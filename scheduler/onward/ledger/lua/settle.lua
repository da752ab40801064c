-- Settling an attempt: the token is checked, the outcome stored, and what follows made ready.

-- A settlement is three arguments: its facts, the unit, and the value. The facts are a row of
-- MessagePack values, which `settle` names.
local SETTLEMENT = 3
local TIME_BUCKETS = {1, 5, 25, 100, 500, 2500, 10000, 60000, 600000}

-- All that the scripts ever ask of a trusted success, which therefore need not be decoded.
local PLAIN_SUCCESS = {status = 'SUCCESS'}

local function measure(at, role, outcome, cost, took)
  local step = at.step
  if cost >= 0 then
    -- One slow call counts at once for what a process may hold, and is forgotten over the next few. It takes
    -- several in a row to change the usual cost, since a busy machine makes any call slow now and then.
    local known, usual = step.cost[role], step.usual_cost[role] or cost
    step.cost[role] = known and known > cost and (known + cost) / 2 or cost
    local ceiling = 3 * usual + 10
    step.usual_cost[role] = cost < usual and (usual + 3 * cost) / 4 or cost < ceiling and cost or ceiling
  end
  if outcome == '' or at.run.plan.drill then return end
  local bucket = 1
  while TIME_BUCKETS[bucket] and took > TIME_BUCKETS[bucket] do bucket = bucket + 1 end
  local usual = role == 'run' and outcome == 'success'
  local name = usual and step.stat_names[bucket]
    or 'attempts|' .. step.path .. '|' .. role .. '|' .. outcome .. '|' .. as_text(bucket)
  if usual then step.stat_names[bucket] = name end
  local stats = app.stats
  stats[name], stats[step.time_stat] = (stats[name] or 0) + 1, (stats[step.time_stat] or 0) + took
end

local function apply_extras(at, extras)
  local run = at.run
  if extras.breaker then tell_breaker(at.step, extras.breaker) end
  if extras.memo then call('HSET', run.key .. ':memos', at.ref, extras.memo) end
  for _, claim in ipairs(extras.settled or {}) do call('HDEL', run.key .. ':disputes', claim) end
  for claim, dispute in pairs(extras.disputes or {}) do call('HSET', run.key .. ':disputes', claim, dispute) end
  if extras.disputes then
    run.head.conflicted, run.head.watched, run.head.irregular, run.revised = true, true, true, true
  end
end

-- Takes an attempt out of its hold, and gives back its permit.
local function disown(hold_key, serial, may_have_permit)
  local entry = may_have_permit and call('HGET', hold_key, serial)
  call('HDEL', hold_key, serial)
  return entry and string.match(entry, '\n(.+)$')
end

local function owns(at, hold, serial)
  return at and at.unit.hold == hold and at.unit.serial == serial and at.unit.phase == 'running'
end

local function follow_up(at, old, total)
  local unit = at.unit
  if unit.status == 'COMPENSATING' then at.run.head.provisional, at.run.revised = true, true end
  if at.item then
    after_item(at, old)
  elseif unit.phase == 'open' then
    open_map(at, total)
  elseif is_closed(unit) and not is_closed(old) then
    close_step(at.run, at.step, unit)
  elseif not unit.phase then
    need_decision(at.run)
  end
end

-- The map went on without this item, so its result must change nothing that was read.
local function drop_late_item(at)
  local unit = at.unit
  lift(at)
  unit.status, unit.phase, unit.hold, unit.serial = nil, nil, nil, nil
  save(at)
end

-- Gives the place, if its run is still there.
local function settle(hold, hold_key, args, i)
  local ref, id, name, item, serial, plain, outcome, cost, took, delay, entry, extras = unpack_record(args[i])
  local at = place_of(ref, id, name, item, '')
  local valid = owns(at, hold, serial)
  local permit = disown(hold_key, string.format('%d', serial), not valid or at.step.limited)
  local abandoned = valid and is_abandoned(at)
  if abandoned and at.item and not is_protected(at.step, at.unit, true) then
    drop_late_item(at)
  elseif valid then
    local old, packed, value = at.unit, args[i + 1], args[i + 2]
    local inherits = old.halted or old.spawned
    local unit = plain and not inherits and PLAIN_SUCCESS or unpack_record(packed)
    if inherits then unit.halted, unit.spawned, packed = old.halted, old.spawned, nil end
    measure(at, old.role or 'run', outcome, cost, took)
    if entry then log_entry(at, unit.logged - 1, entry) end
    if extras then apply_extras(at, extras) end
    place(at, unit, delay, value ~= '' and value, packed)
    follow_up(at, old, extras and extras.total)
    if abandoned and not at.item then need_decision(at.run) end
  end
  if permit then return_permit(permit) end
  return at
end
