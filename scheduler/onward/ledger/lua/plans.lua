-- Versions of flows, in the form that Python has worked out for these scripts, and the policy that applies to them.
local context = require('context')

local plans = {}

-- A version never changes, so it is cached, together with what its steps were measured to cost.
function plans.get(digest)
  local app = context.app
  local plan = app.plans[digest]
  if plan then return plan end
  local stored = redis.call('HGET', context.prefix .. Key.LUA_PLANS, digest)
  if not stored then return nil end
  if app.plan_count > 2000 then app.plans, app.plan_count = {}, 0 end
  plan = cjson.decode(stored)
  plan.indexes = {}
  for name, step in pairs(plan.steps) do
    step.name, step.path = name, plan.name .. '.' .. name
    step.state_field, step.value_field, step.tally_field = Field.STATE .. name, Field.VALUE .. name, Field.TALLY .. name
    step.recent_cost, step.usual_cost, step.success_counters = {}, {}, {}
  end
  app.plans[digest], app.plan_count = plan, app.plan_count + 1
  return plan
end

-- A setting of a flow or a step: the policy's if it has one, else the code's.
function plans.setting(target, name, declared)
  local settings = context.config.overrides[target]
  if settings and settings[name] ~= nil then return settings[name] end
  return declared
end

function plans.queue(step, role)
  local handler, settings = step.handlers[role or Role.RUN], context.config.overrides[step.path]
  return settings and settings[handler.queue_setting] or handler.queue
end

return plans
