-- Settling an attempt: the token is checked, the outcome stored, and what follows made ready.

local SETTLEMENT = 9  -- arguments: ref, serial, unit, delay, value, entry, outcome, cost, extras
local TIME_BUCKETS = {1, 5, 25, 100, 500, 2500, 10000, 60000, 600000}

local function measure(at, role, outcome, cost, took)
  local step = at.step
  if cost >= 0 then
    -- One slow call counts at once, and is forgotten over the next few.
    local known = step.cost[role]
    step.cost[role] = known and math.max(cost, (known + cost) / 2) or cost
  end
  if outcome == '' or at.run.plan.drill then return end
  local bucket = 1
  while TIME_BUCKETS[bucket] and took > TIME_BUCKETS[bucket] do bucket = bucket + 1 end
  count_stat('attempts|' .. step.path .. '|' .. role .. '|' .. outcome .. '|' .. bucket, 1)
  count_stat('ms|' .. step.path, took)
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

local function apply_outcome(at, args, i)
  local run, step, old = at.run, at.step, at.unit
  local abandoned = is_abandoned(at)
  if at.item and abandoned and not is_protected(step, old, true) then
    -- The map went on without this item, so its result must change nothing that was read.
    lift(at)
    old.status, old.phase, old.hold, old.serial = nil, nil, nil, nil
    return save(at)
  end
  local unit = unpack_record(args[i + 2])
  local extras = args[i + 8] ~= '' and unpack_record(args[i + 8])
  unit.halted, unit.spawned = old.halted, old.spawned
  measure(at, old.role or 'run', args[i + 6], tonumber(args[i + 7]), unit.took or 0)
  if args[i + 5] ~= '' then log_entry(at, unit.logged - 1, args[i + 5]) end
  if extras then apply_extras(at, extras) end
  place(at, unit, tonumber(args[i + 3]), args[i + 4] ~= '' and args[i + 4])
  if at.item then
    after_item(at, old)
  elseif unit.phase == 'open' then
    open_map(at, extras.total)
  elseif is_closed(unit) and not is_closed(old) then
    close_step(run, step, unit)
  elseif not unit.phase then
    need_decision(run)
  end
  if abandoned and not at.item then need_decision(run) end
end

local function settle(hold, hold_key, args, i)
  local at = locate(args[i])
  local valid = owns(at, hold, tonumber(args[i + 1]))
  local permit = disown(hold_key, args[i + 1], not valid or at.step.limited)
  if valid then apply_outcome(at, args, i) end
  if permit then return_permit(permit) end
end
