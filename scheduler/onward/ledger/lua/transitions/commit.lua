-- Writes a decision, if the run is still at the revision that it was made on.
--
-- In:  run id, revision, head, other changes, then for each changed step: name, state, delay, value, history entry.
-- Out: 1, 0 if the decision is stale, or "NO_PLAN".
local context = require('context')
local finish = require('finish')
local graph = require('graph')
local letters = require('letters')
local moves = require('moves')
local plans = require('plans')
local queues = require('queues')
local retention = require('retention')
local runs = require('runs')
local sessions = require('sessions')
local tallies = require('tallies')
local timers = require('timers')
local units = require('units')
local writes = require('writes')

local FIRST_STEP = 6

local function move_steps(run, args)
  local moved, ready = {}, {}
  -- Nothing is queued before every step has moved, since a branch that is queued marks its join.
  context.newly_ready = ready
  for i = FIRST_STEP, #args, 5 do
    local name, packed, delay, value, entry = unpack(args, i, i + 4)
    local unit, state = units.of_step(run, run.plan.steps[name]), cmsgpack.unpack(packed)
    -- After a replay, a first step with no record has no ready entry behind it either.
    if unit.state.phase == Phase.READY and (state.version or 1) ~= (unit.state.version or 1) then
      unit.state.phase = nil
    end
    if entry ~= '' then units.add_history(unit, state.logged - 1, entry) end
    moves.apply(unit, state, tonumber(delay), value ~= '' and value)
    moved[#moved + 1] = unit
  end
  context.newly_ready = nil
  for _, unit in ipairs(ready) do queues.enqueue(unit) end
  for _, unit in ipairs(moved) do
    local state = unit.state
    if unit.step.starts_deadlines and state.phase then graph.start_deadlines(run, unit.step) end
    -- The last write under way may have ended since the decision read the tally, which makes no new revision.
    if state.phase == Phase.OPEN and state.halted and not tallies.get(run, unit.step).busy then
      runs.need_decision(run)
    end
  end
end

local function apply_changes(run, changes, old_plan)
  for _, name in ipairs(changes.dropped or {}) do
    local step = old_plan.steps[name]
    run.fields[step.state_field], run.fields[step.value_field], run.fields[step.tally_field] = false, false, false
    retention.drop_step(run, step)
  end
  for field, text in pairs(changes.fields or {}) do
    run.fields[field], run.head.bytes = text, (run.head.bytes or 0) + #text
  end
  for subject, question in pairs(changes.questions or {}) do
    writes.hash(run.key .. RunKey.QUESTIONS)[subject] = question ~= '' and question
  end
  for subject, answer in pairs(changes.answers or {}) do writes.hash(run.key .. RunKey.ANSWERS)[subject] = answer end
  for _, id in ipairs(changes.closed_letters or {}) do letters.remove(id) end
  for _, letter in ipairs(changes.letters or {}) do letters.add(run, letter) end
  for _, name in ipairs(changes.cancel_children or {}) do
    timers.set('cancel|' .. run.id .. '|' .. name .. '|0', context.now)
  end
  if changes.stops then sessions.request_stops(run.id) end
  if changes.wake then runs.decide_by(run, changes.wake) end
end

return function(args)
  context.ignores_locks = true  -- or the decisions of a parent and its child could wait for each other
  local run = runs.load(args[2])
  if not run or (run.head.revision or 0) ~= tonumber(args[3]) then return 0 end
  local head, old_plan = cmsgpack.unpack(args[4]), run.plan
  local plan = plans.get(head.plan)
  if not plan then return Reply.NO_PLAN end
  head.watchers, head.bytes, head.locked_until = run.head.watchers, run.head.bytes, nil
  if head.start_at ~= run.head.start_at then timers.cancel('start|' .. run.id) end
  timers.cancel('decide|' .. run.id)
  run.head, run.plan, run.changed = head, plan, true
  move_steps(run, args)
  apply_changes(run, cmsgpack.unpack(args[5]), old_plan)
  finish.write()
  return 1
end
