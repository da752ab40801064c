-- The audit: a slow pass over the runs that have not settled, which mends any unit that nothing would ever move.
--
-- No transition should leave such a unit. It takes a fault in one, or keys that were changed by hand. The pass's
-- place is kept in memory only, since starting over does no harm.
local claims = require('claims')
local context = require('context')
local lists = require('lists')
local maps = require('maps')
local moves = require('moves')
local queues = require('queues')
local runs = require('runs')
local sessions = require('sessions')
local tallies = require('tallies')
local timers = require('timers')
local units = require('units')
local waits = require('waits')
local writes = require('writes')

local audit = {}
local call = redis.call
local MOST_EFFORT, PAGE, MOST_REMEMBERED = 200, 50, 10000
-- Ended runs have a pass of their own, since they are many, and only those with an undo or a clean-up are unsettled.
local PASSES = {
  {RunStatus.PENDING, RunStatus.RUNNING, RunStatus.WAITING, RunStatus.COMPENSATING},
  {RunStatus.PARTIAL, RunStatus.FAILED, RunStatus.CANCELLED},
}

local function has_timer(timer)
  return call('ZSCORE', context.prefix .. Key.TIMERS, timer)
end

local function oldest_entry(lane)
  local oldest = math.huge
  for _, kind in ipairs({ListKind.STEPS, ListKind.JOINS, ListKind.SUSPECTS}) do
    local list = queues.list(lane .. kind)
    if lists.peek(list) then oldest = math.min(oldest, queues.time_of(lists.peek(list))) end
  end
  return oldest
end

-- For each phase: restores what the unit lacks, and gives true if it lacked anything.
local mend = {}

-- A list is in order of time, so the unit's entry is gone if all are newer than the pass that last saw it ready.
mend[Phase.READY] = function(unit, pass)
  local head, state = unit.run.head, unit.state
  local start = 'start|' .. unit.run.id
  if (head.start_at and has_timer(start)) or claims.is_set_aside(unit) then return false end
  if (head.start_at or 0) > context.now then
    timers.set(start, head.start_at)
    return true
  end
  local oldest, packed = oldest_entry(queues.lane(unit.run, unit.step, state.role)), cmsgpack.pack(state)
  local seen = pass.seen_before[unit.ref]
  if oldest <= head.created then return false end
  if oldest < math.huge and not (seen and seen.packed == packed and seen.at < oldest) then
    if pass.remembered < MOST_REMEMBERED then
      pass.seen[unit.ref] = seen and seen.packed == packed and seen or {packed = packed, at = context.now}
      pass.remembered = pass.remembered + 1
    end
    return false
  end
  pass.unlisted[#pass.unlisted + 1] = unit
  return true
end

mend[Phase.DELAYED] = function(unit)
  if has_timer('unit|' .. unit.ref) then return false end
  timers.set('unit|' .. unit.ref, unit.state.due or context.now)
  return true
end

mend[Phase.PARKED] = function(unit)
  return waits.is_parked(unit.state) and unit.state.due and mend[Phase.DELAYED](unit)
end

-- Once its worker's lease covers it again, the usual recovery decides whether it is still running.
mend[Phase.RUNNING] = function(unit)
  local state = unit.state
  local added = call('HSETNX', sessions.key(state.session_id), writes.text(state.attempt_number), unit.ref)
    + call('SADD', sessions.of_worker_key(state.worker), state.session_id)
    + call('ZADD', context.prefix .. Key.LEASES, 'NX', context.now, state.worker)
  return added > 0
end

mend[Phase.LIMITED] = function(unit)
  local path = unit.step.path
  if has_timer('breaker|' .. path) and call('EXISTS', context.prefix .. Key.BREAKER .. path .. Key.WAITING) == 1 then
    return false
  end
  if unit.step.limited and call('EXISTS', context.prefix .. Key.LIMIT_REVIEWS) == 1 then return false end
  moves.make_ready(unit)
  return true
end

mend[Phase.OPEN] = function(map, pass)
  pass.maps[#pass.maps + 1] = {ref = map.ref, next_item = 0}
  return not claims.is_set_aside(map) and maps.restore_entry(map)
end

local function check(unit, pass, mended)
  local phase = unit.state.phase
  if mend[phase or ''] and mend[phase](unit, pass) then mended[#mended + 1] = unit.ref end
end

local function check_run(run, pass, mended)
  local is_moving, needs_timer = false, run.head.deadline and not run.head.overdue and not run.head.cancelled
  for _, step in pairs(run.plan.steps) do
    local unit = units.of_step(run, step)
    local state = unit.state
    is_moving = is_moving or state.phase or (step.map and tallies.get(run, step).busy)
    needs_timer = needs_timer or (state.phase == Phase.PARKED and state.due and not waits.is_parked(state))
    check(unit, pass, mended)
  end
  context.effort = context.effort + run.plan.size
  if (needs_timer or not is_moving) and not has_timer('decide|' .. run.id) then
    runs.need_decision(run)
    mended[#mended + 1] = run.id
  end
end

local function check_items(pass, mended)
  local place = pass.maps[#pass.maps]
  local map = units.find(place.ref)
  local total = map and map.state.phase == Phase.OPEN and tallies.get(map.run, map.step).total or 0
  for item = place.next_item, math.min(place.next_item + PAGE, total) - 1 do
    check(units.of_item(map.run, map.step, tostring(item)), pass, mended)
  end
  place.next_item = place.next_item + PAGE
  if place.next_item >= total then pass.maps[#pass.maps] = nil end
end

local function new_pass(statuses, last)
  local indexes = {}
  for _, flow in ipairs(call('HKEYS', context.prefix .. Key.FLOWS)) do
    for _, status in ipairs(statuses) do indexes[#indexes + 1] = Key.RUN_INDEX .. flow .. ':' .. status end
  end
  return {indexes = indexes, rank = 0, ids = {}, maps = {}, seen = {}, seen_before = last.seen or {}, remembered = 0}
end

local function go_on(pass, mended)
  pass.unlisted, context.effort = {}, 0
  while context.effort < MOST_EFFORT do
    if pass.maps[1] then
      check_items(pass, mended)
    elseif pass.ids[1] then
      local run = runs.load(table.remove(pass.ids))
      if run and not run.head.settled then check_run(run, pass, mended) end
    elseif pass.indexes[1] then
      pass.ids = call('ZRANGE', context.prefix .. pass.indexes[#pass.indexes], pass.rank, pass.rank + PAGE - 1)
      pass.rank, context.effort = pass.rank + PAGE, context.effort + 1
      if #pass.ids < PAGE then pass.rank, pass.indexes[#pass.indexes] = 0, nil end
    else
      break
    end
  end
  -- Only now, or the first entry that is restored would make the others look present.
  for _, unit in ipairs(pass.unlisted) do queues.enqueue(unit) end
end

-- Looks at the next few runs, and adds the refs of what it mended to `mended`.
function audit.go_on(mended)
  local passes = context.app.audit or {}
  if context.now - (passes.at or 0) < Const.HEARTBEAT_MS * 0.9 then return end
  context.app.audit, passes.at = passes, context.now
  for i, statuses in ipairs(PASSES) do
    local last = passes[i]
    local is_under_way = last and (last.indexes[1] or last.ids[1] or last.maps[1])
    if not is_under_way then passes[i] = new_pass(statuses, last or {}) end
    go_on(passes[i], mended)
  end
end

return audit
