-- What follows from the end of a step without a decision: counting down the steps after it, and ending a clean run.
local context = require('context')
local plans = require('plans')
local queues = require('queues')
local rules = require('rules')
local runs = require('runs')
local units = require('units')

local graph = {}

-- A join's deadline starts when the first of its branches is ready.
function graph.start_deadlines(run, step)
  for _, name in ipairs(step.starts_deadlines) do
    local join = units.of_step(run, run.plan.steps[name])
    local state = join.state
    if not state.deadline and not state.status and not state.phase then
      state.deadline = context.now + math.ceil(plans.setting(join.step.path, 'deadline', join.step.deadline) * 1000)
      units.save(join)
      runs.decide_by(run, state.deadline)
    end
  end
end

-- One more of the step's inputs has ended. Gives true if that made it ready.
function graph.count_down(run, step, needs_admission)
  if step.follows_one and not run.head.needs_gate and not run.states[step.name] then
    -- Nothing else can have written its record, so it need not be read.
    run.states[step.name] = runs.new_state()
  end
  local unit = units.of_step(run, step)
  local state = unit.state
  if state.status or state.phase or state.waiting == 0 then return false end
  local waiting = (state.waiting or step.inputs) - 1
  if needs_admission then state.needs_admission = true end
  units.save(unit)
  if waiting > 0 or state.needs_admission or (step.writes and (run.head.has_questions or run.head.provisional)) then
    state.waiting = waiting
    if waiting == 0 then runs.need_decision(run) end
    return false
  end
  state.phase, state.waiting = Phase.READY, nil
  queues.offer(unit)
  if step.starts_deadlines then graph.start_deadlines(run, step) end
  return true
end

function graph.fails_fast(run)
  return plans.setting(run.plan.name, 'fail_fast', run.plan.fail_fast)
end

-- The step has ended. The run completes here if it was the last and all were successes; else Python decides.
function graph.close_step(unit)
  local run, step, state = unit.run, unit.step, unit.state
  local head, answered, goes_on = run.head, rules.ANSWERED[state.status], false
  if state.status ~= Status.SUCCESS or state.gap then head.needs_gate = true end
  for i = 1, #step.next do
    local edge = step.next[i]
    if not (edge.streams and state.listed and not head.barrier) then
      local needs_admission = not answered and (edge.required or state.aborted)
      goes_on = graph.count_down(run, run.plan.steps[edge.step], needs_admission) or goes_on
    end
  end
  head.open = head.open - 1
  -- A run that has just got a step to run does not wait for a person.
  local is_decided = head.decide_every_step
    and not (goes_on and answered and not head.has_questions and not head.cancelled)
  if head.open == 0 and not head.needs_gate then
    head.status, head.ended, head.settled, head.open = RunStatus.COMPLETED, true, true, nil
  elseif head.open == 0 or (is_decided and run.plan.size <= Const.LARGE_FLOW) then
    runs.need_decision(run)
  elseif not answered and graph.fails_fast(run) then
    runs.need_decision(run)
  elseif is_decided then
    runs.decide_by(run, context.now + math.ceil(run.plan.size / 10))  -- a decision reads every step, so ends share one
  end
end

-- Queues a run's first steps. Several on one queue are one entry, "run|", so that one process may run them all.
function graph.start_run(run)
  local roots, steps = run.plan.roots, run.plan.steps
  if not roots[1] then return end
  local lane = queues.lane(run, steps[roots[1]])
  local together = true
  for _, name in ipairs(roots) do
    together = together and (#roots == 1 or queues.lane(run, steps[name]) == lane)
    if steps[name].starts_deadlines then graph.start_deadlines(run, steps[name]) end
  end
  if together then return queues.push(lane, run.id .. '|' .. (#roots == 1 and roots[1] or '')) end
  for _, name in ipairs(roots) do queues.enqueue(units.of_step(run, steps[name])) end
end

return graph
