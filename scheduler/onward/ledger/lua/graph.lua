-- What follows from a unit's change without a decision: counting down, feeding maps, ending a clean run.

local WINDOW = 8192  -- the most items of one map that are queued at a time

-- While a worker settles, what becomes ready collects here, and it may keep going with it.
local fresh

local function offer(run, step, ref, role)
  if fresh then
    fresh[#fresh + 1] = {run = run, step = step, ref = ref, role = role}
  else
    post(lane_of(run, step, role), ref)
  end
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
  local at = step_place(run, step)
  local unit = at.unit
  if unit.status or unit.phase or unit.waiting == 0 then return end
  unit.waiting, unit.doubt = (unit.waiting or step.inputs) - 1, unit.doubt or doubt or nil
  if unit.waiting == 0 then
    if unit.doubt or (step.writes and run.head.conflicted) then
      need_decision(run)
    else
      unit.phase, unit.waiting = 'ready', nil
      offer(run, step, at.ref, unit.role)
      if step.clocks then start_clocks(run, step) end
    end
  end
  save(at)
end

local function fails_fast(run)
  local changed = override(run.plan.name, 'fail_fast')
  if changed == nil then return run.plan.fail_fast end
  return changed
end

local function close_step(run, step, unit)
  local head, answered = run.head, ANSWERED[unit.status]
  if unit.status ~= 'SUCCESS' or unit.gap then head.irregular = true end
  for _, link in ipairs(step.next) do
    if not (link.streams and unit.listed and not head.barrier) then
      count_down(run, run.plan.steps[link.step], not answered and (link.hard or unit.aborted))
    end
  end
  head.open = head.open - 1
  if head.open == 0 and not head.irregular then
    head.status, head.ended, head.settled, head.open = 'COMPLETED', true, true, nil
  elseif head.open == 0 or head.watched or (not answered and fails_fast(run)) then
    need_decision(run)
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
  for _, item in ipairs(items) do offer(run, step, before .. item .. after, map.role) end
  add(tally, 'out', #items)
  run.writes['t:' .. step.name] = tally
end

-- A map whose every item succeeded ends here. Any other end is the coordinator's to judge.
local function review_map(run, step)
  local at, tally = step_place(run, step), tally_of(run, step)
  local map = at.unit
  if map.phase ~= 'open' or map.role or map.halted then
    if not tally.busy or (map.status == 'COMPENSATING' and not tally.repairing) then need_decision(run) end
  elseif tally.closed == tally.total then
    if tally.ok ~= tally.total or tally.degraded or tally.repaired or tally.gaps then
      return need_decision(run)
    end
    map.status, map.phase, map.error = 'SUCCESS', nil, nil
    map.untrusted = map.untrusted or (tally.untrusted and true)
    save(at)
    close_step(run, step, map)
  end
end

local function open_map(at, total)
  local run, step = at.run, at.step
  local tally = tally_of(run, step)
  tally.total, tally.sweep, tally.out = total > 0 and total or nil, (tally.sweep or 0) + 1, nil
  run.writes['t:' .. step.name] = tally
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

-- Gives a unit its next state, and the message or due time that the state calls for.
local function place(at, unit, delay, value)
  local was = at.unit.phase
  lift(at)
  at.unit = unit
  if unit.phase == 'parked' and unit.children then
    if is_abandoned(at) and unit.role ~= 'undo' then
      for _, id in ipairs(unit.children) do
        local child = load_run(id)
        if child and not child.head.settled then cancel_run(child) end
      end
    end
    if children_settled(unit) then unit.phase = 'ready' end
  end
  if unit.phase == 'delayed' then
    unit.due = delay > 0 and NOW + delay or unit.due
    call('ZADD', P .. 'due', unit.due, 'unit|' .. at.ref)
  end
  save(at, value)
  if unit.phase == 'ready' and was ~= 'ready' then offer(at.run, at.step, at.ref, unit.role) end
end

local function make_ready(at)
  lift(at)
  at.unit.phase, at.unit.due = 'ready', nil
  save(at)
  offer(at.run, at.step, at.ref, at.unit.role)
end

-- A unit's history keeps its first 5 attempts and its latest 15.
local function log_entry(at, number, entry)
  local slot = number < 5 and number or 5 + (number - 5) % 15
  local field = at.step.name .. '|' .. (at.item or '') .. '|' .. slot
  call('HSET', at.run.key .. ':history', field, entry)
end

-- Several first steps travel as one ref for each lane, so that the worker that claims it fans them out.
local function start_run(run)
  local roots, lanes = run.plan.roots, {}
  for _, name in ipairs(roots) do
    local step = run.plan.steps[name]
    local lane = lane_of(run, step)
    if #roots == 1 then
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
  local run = adopt_run(id, head, plan)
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
