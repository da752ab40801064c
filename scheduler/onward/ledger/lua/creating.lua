-- Storing a new run: for a submit, a child, a schedule's tick and a dead letter's callback.
local context = require('context')
local graph = require('graph')
local plans = require('plans')
local runs = require('runs')
local timers = require('timers')

local creating = {}

function creating.submit_key(plan, key)
  return context.prefix .. Key.SUBMIT_KEY .. plan.name .. ':' .. key
end

function creating.create_run(id, plan, digest, input, options)
  local now = context.now
  local head = {
    plan = digest, status = RunStatus.PENDING, created = now, open = plan.size, bytes = #input,
    key = options.key, priority = options.priority, trace = options.trace,
    parent = options.parent, depth = options.depth, deadline = options.deadline,
    decide_every_step = plan.signals, needs_gate = plan.signals,
  }
  local run = runs.track(id, context.prefix .. Key.RUN .. id, head, plan)
  run.was_status, run.changed, run.fields[Field.INPUT] = nil, true, input
  local start = math.max(now + (options.delay or 0), options.at or 0)
  local timeout = plans.setting(plan.name, 'timeout', plan.timeout)
  if timeout then head.deadline = math.min(start + math.ceil(timeout * 1000), head.deadline or math.huge) end
  if head.deadline then runs.decide_by(run, head.deadline) end
  if start > now then
    head.start_at = start
    timers.set('start|' .. id, start)
  else
    graph.start_run(run)
  end
  return run
end

return creating
