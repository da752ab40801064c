-- What follows from a unit's change without a decision: counting down, feeding maps, ending a clean run.

local LARGE_FLOW = 100
local WINDOW = 8192  -- the most items of one map that are queued at a time

-- While a worker settles, what becomes ready collects here, and it may keep going with it.
local fresh

-- Takes a place, or for a map's item that has not been read, its run, step, ref, item and role.
local function offer(at)
  if fresh then fresh[#fresh + 1] = at else enqueue(at) end
end

-- A join's deadline starts when the first of its branches is ready.
local function start_clocks(run, step)
  for _, name in ipairs(step.clocks) do
    local join = step_place(run, run.plan.steps[name])
    if not join.unit.deadline and not join.unit.status and not join.unit.phase then
      join.unit.deadline = NOW + math.ceil((override(join.step.path, 'deadline') or join.step.deadline) * 1000)
      save(join)
      wake_at(run, join.unit.deadline)
    end
  end
end

local function count_down(run, step, doubt)
  if step.inputs == 1 and not run.head.irregular and not run.plan.deadlines and not run.units[step.name] then
    -- Nothing else can have written its record. The fields that a start sets are named, to size it once.
    run.units[step.name] = {status = nil, phase = nil, worker = nil, started = nil, hold = nil, serial = nil}
  end
  local at = step_place(run, step)
  local unit = at.unit
  if unit.status or unit.phase or unit.waiting == 0 then return end
  local waiting = (unit.waiting or step.inputs) - 1
  if doubt then unit.doubt = true end
  if waiting > 0 or unit.doubt or (step.writes and (run.head.conflicted or run.head.provisional)) then
    unit.waiting = waiting
    if waiting == 0 then need_decision(run) end
  else
    unit.phase, unit.waiting = 'ready', nil
    offer(at)
    if step.clocks then start_clocks(run, step) end
  end
  save(at)
  return unit.phase
end

local function fails_fast(run)
  local changed = override(run.plan.name, 'fail_fast')
  if changed == nil then return run.plan.fail_fast end
  return changed
end

local function close_step(run, step, unit)
  local head, answered, goes_on = run.head, ANSWERED[unit.status], nil
  if unit.status ~= 'SUCCESS' or unit.gap then head.irregular = true end
  for i = 1, #step.next do
    local link = step.next[i]
    if not (link.streams and unit.listed and not head.barrier) then
      goes_on = count_down(run, run.plan.steps[link.step], not answered and (link.hard or unit.aborted)) or goes_on
    end
  end
  head.open = head.open - 1
  -- A run that has just got a step to run does not wait for a person.
  local watched = head.watched and not (goes_on and answered and not head.conflicted and not head.cancelled)
  if head.open == 0 and not head.irregular then
    head.status, head.ended, head.settled, head.open = 'COMPLETED', true, true, nil
  elseif head.open == 0 or (watched and run.plan.size <= LARGE_FLOW) or (not answered and fails_fast(run)) then
    need_decision(run)
  elseif watched then
    wake_at(run, NOW + math.ceil(run.plan.size / 50))  -- a decision reads every step, so these ends share one
  end
end

local function todo_key(run, name)
  return run.key .. ':todo:' .. name
end

-- Hands out a map's waiting items, as far as its concurrency allows.
local function feed(run, step)
  local map, tally = step_unit(run, step), tally_of(run, step)
  local room = math.min(step.concurrency or WINDOW, WINDOW) - (tally.out or 0)
  if map.phase ~= 'open' or room <= 0 then return end
  if not step.concurrency and room < BATCH then return end
  local items = call('LPOP', todo_key(run, step.name), room)
  if not items then return end
  local before, after = run.id .. '|' .. step.name .. '|', '|' .. tally.sweep
  for _, item in ipairs(items) do
    offer({run = run, step = step, ref = before .. item .. after, item = item, role = map.role})
  end
  add(tally, 'out', #items)
  run.writes[step.tally_field] = tally
end

-- A map whose every item succeeded ends here. Any other end is the coordinator's to judge.
local function review_map(run, step)
  local map, tally = step_unit(run, step), tally_of(run, step)
  if map.phase ~= 'open' or map.role or map.halted then
    if not tally.busy or (map.status == 'COMPENSATING' and not tally.repairing) then need_decision(run) end
  elseif tally.closed == tally.total then
    if tally.ok ~= tally.total or tally.degraded or tally.repaired or tally.gaps then
      return need_decision(run)
    end
    map.status, map.phase, map.error = 'SUCCESS', nil, nil
    map.untrusted = map.untrusted or (tally.untrusted and true)
    save(step_place(run, step))
    close_step(run, step, map)
  elseif tally.asking and (tally.asking == tally.total - (tally.closed or 0) or tally.asking == step.concurrency) then
    need_decision(run)
  end
end

local function open_map(at, total)
  local run, step = at.run, at.step
  local tally = tally_of(run, step)
  tally.total, tally.sweep, tally.out = total > 0 and total or nil, (tally.sweep or 0) + 1, nil
  run.writes[step.tally_field] = tally
  if not at.unit.role and not run.head.barrier then
    for _, link in ipairs(step.next) do
      if link.streams then count_down(run, run.plan.steps[link.step]) end
    end
  end
  feed(run, step)
  review_map(run, step)
end

-- Whether the map after this one can go on with the item. A write, or one with no draft, awaits the repair.
local function is_passed_on(unit, follower)
  if unit.status ~= 'COMPENSATING' then return is_closed(unit) end
  return unit.draft ~= nil and not follower.writes
end

local function after_item(at, old)
  local run, step, unit = at.run, at.step, at.unit
  local closes = is_closed(unit) and not is_closed(old)
  if closes or (old.role == 'undo' and not unit.phase) then
    local tally = tally_of(run, step)
    if tally.out then add(tally, 'out', -1) end
    if (tally.closed or 0) + (tally.out or 0) < (tally.total or 0) or old.role == 'undo' then feed(run, step) end
  end
  if step.streamed and not run.head.barrier then
    for _, link in ipairs(step.next) do
      local follower = run.plan.steps[link.step]
      if link.streams and is_passed_on(unit, follower) and not is_passed_on(old, follower) then
        call('RPUSH', todo_key(run, link.step), at.item)
        feed(run, follower)
      end
    end
  end
  if closes and not ANSWERED[unit.status] and fails_fast(run) then need_decision(run) end
  review_map(run, step)
end

local function cancel_run(run)
  run.head.cancelled, run.head.irregular, run.head.watched, run.head.settled = true, true, true, nil
  need_decision(run)
end

local function children_settled(unit)
  for _, id in ipairs(unit.children) do
    local child = load_run(id)
    if child and not child.head.settled then return false end
  end
  return true
end

-- Whether a parked unit has children left, and every one of them waits for a person.
local function children_ask(unit)
  local asks
  for _, id in ipairs(unit.children) do
    local child = load_run(id)
    if child and not child.head.settled then
      if child.head.status ~= 'WAITING' then return nil end
      asks = true
    end
  end
  return asks
end

-- From now on the end of any step may leave the run WAITING, which only the gate can tell.
local function watch(run)
  run.head.watched = true
  need_decision(run)
end

local function park(at)
  local unit = at.unit
  if is_abandoned(at) and unit.role ~= 'undo' then
    for _, id in ipairs(unit.children) do
      local child = load_run(id)
      if child and not child.head.settled then cancel_run(child) end
    end
  end
  if children_settled(unit) then unit.phase = 'ready' end
  unit.asks = children_ask(unit)
  if unit.asks then watch(at.run) end
end

-- Gives a unit its next state, and the message or due time that the state calls for.
local function place(at, unit, delay, value, packed)
  local was = at.unit.phase
  lift(at)
  at.unit = unit
  if not unit.phase then return save(at, value, packed) end
  if unit.phase == 'parked' and unit.children then park(at) end
  if unit.phase == 'delayed' then
    unit.due = delay > 0 and NOW + delay or unit.due
    call('ZADD', P .. 'due', unit.due, 'unit|' .. at.ref)
  end
  save(at, value)
  if unit.phase == 'ready' and was ~= 'ready' then offer(at) end
end

local function make_ready(at)
  lift(at)
  at.unit.phase, at.unit.due = 'ready', nil
  save(at)
  offer(at)
end

-- A unit's history keeps its first 5 attempts and its latest 15.
local function log_entry(at, number, entry)
  local slot = number < 5 and number or 5 + (number - 5) % 15
  local field = at.step.name .. '|' .. (at.item or '') .. '|' .. slot
  call('HSET', at.run.key .. ':history', field, entry)
end

-- Several first steps travel as one ref for each lane, so that the worker that claims it fans them out.
local function start_run(run)
  local roots = run.plan.roots
  local lanes = #roots > 1 and {}
  for _, name in ipairs(roots) do
    local step = run.plan.steps[name]
    local lane = lane_of(run, step)
    if #roots == 1 or override(step.path, 'queue') then  -- the policy may be gone when a shared ref is claimed
      post(lane, run.id .. '|' .. name)
    elseif not lanes[lane] then
      lanes[lane] = true
      post(lane, run.id .. '||' .. lane)
    end
    if step.clocks then start_clocks(run, step) end
  end
end

local function create_run(id, plan, digest, input, options)
  local head = {
    plan = digest, status = 'PENDING', created = NOW, open = plan.size, bytes = #input,
    key = options.key, priority = options.priority, trace = options.trace,
    parent = options.parent, depth = options.depth, deadline = options.deadline,
    watched = plan.signals, irregular = plan.signals,
  }
  local run = adopt_run(id, P .. 'run:' .. id, head, plan)
  run.was_status, run.revised, run.writes.input = nil, true, input
  local start = math.max(NOW + (options.delay or 0), options.at or 0)
  local timeout = override(plan.name, 'timeout') or plan.timeout
  if timeout then head.deadline = math.min(start + math.ceil(timeout * 1000), head.deadline or math.huge) end
  if head.deadline then wake_at(run, head.deadline) end
  if start > NOW then
    head.start_at = start
    call('ZADD', P .. 'due', start, 'start|' .. id)
  else
    start_run(run)
  end
  return run
end
