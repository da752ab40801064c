-- Runs and their steps: each is read once in a call, changed in memory, and written when the call ends.
--
-- Records omit their defaults: no status is PENDING, no phase is idle, and no role is "run".
local context = require('context')
local plans = require('plans')
local writes = require('writes')

local runs = {}
local call, decode = redis.call, cmsgpack.unpack

-- Whether its retention is running. A run is kept while it has a dead letter, and a child for as long as its parent.
function runs.is_expiring(head)
  return head.settled and not head.letters and not head.parent
end

-- `was_*` is the head as it was read, from which the end of the call works out indexes and notices.
function runs.track(id, key, head, plan)
  local run = {
    id = id, key = key, head = head, plan = plan, states = {}, fields = writes.hash(key), changed = false,
    was_status = head.status, was_ended = head.ended, was_settled = head.settled,
    was_expiring = runs.is_expiring(head),
  }
  context.runs[id], context.loaded[#context.loaded + 1], context.effort = run, run, context.effort + 1
  return run
end

-- The fields that an attempt sets are named, so that the table is sized once.
function runs.new_state(phase)
  return {phase = phase, status = nil, worker = nil, started = nil, session_id = nil, attempt_number = nil}
end

local function decode_state(step, packed)
  if packed then return decode(packed) end
  -- A first step is ready from the start, without a record that says so.
  return runs.new_state(step.root and Phase.READY)
end

-- The run, or false. `step_name` is a step that the caller is about to need, which comes in the same read.
--
-- While a decision has a run locked, any call that needs the run is refused whole, and its caller tries again.
function runs.load(id, step_name)
  local run = context.runs[id]
  if run ~= nil then return run end
  local key = context.prefix .. Key.RUN .. id
  local stored = call('HMGET', key, Field.HEAD, Field.STATE .. (step_name or ''))
  local head = stored[1] and decode(stored[1])
  local plan = head and plans.get(head.plan)
  if not plan then return false end
  if head.locked_until and head.locked_until > context.now and not context.ignores_locks then
    error({err = Reply.LOCKED})
  end
  run = runs.track(id, key, head, plan)
  local step = step_name and plan.steps[step_name]
  if step then run.states[step_name] = decode_state(step, stored[2]) end
  return run
end

function runs.state(run, step)
  local state = run.states[step.name]
  if not state then
    state = decode_state(step, call('HGET', run.key, step.state_field))
    run.states[step.name] = state
  end
  return state
end

-- Asks for a decision: `finish.write` sets the run's timer, and names the run to a caller that decides by itself.
function runs.need_decision(run)
  run.needs_decision, run.changed = true, true
end

function runs.decide_by(run, time)
  run.decide_at, run.changed = math.min(run.decide_at or time, time), true
end

-- From now on the end of any step may leave the run WAITING, which only the gate can tell.
function runs.decide_every_step(run)
  run.head.decide_every_step = true
  runs.need_decision(run)
end

function runs.cancel(run)
  run.head.cancelled, run.head.needs_gate, run.head.settled = true, true, nil
  runs.decide_every_step(run)
end

-- The index of the runs of this flow that have this status.
function runs.index(plan, status)
  local key = plan.indexes[status]
  if not key then
    key = context.prefix .. Key.RUN_INDEX .. plan.name .. ':' .. status
    plan.indexes[status] = key
  end
  return writes.sorted_set(key)
end

return runs
