-- A unit that is parked until its child runs have settled.
local queues = require('queues')
local rules = require('rules')
local runs = require('runs')
local units = require('units')

local children = {}

-- Makes the state ready if every child has settled, and notes whether all that are left wait for a person.
local function review(unit)
  local state, unsettled, asking = unit.state, 0, 0
  for _, id in ipairs(state.children) do
    local child = runs.load(id)
    if child and not child.head.settled then
      unsettled, asking = unsettled + 1, asking + (child.head.status == RunStatus.WAITING and 1 or 0)
    end
  end
  local asks = unsettled > 0 and asking == unsettled or nil
  if asks or state.asks then runs.decide_every_step(unit.run) end
  state.asks = asks
  if unsettled == 0 then state.phase = Phase.READY end
end

-- Called between `units.edit` and `units.save`.
function children.park(unit)
  if rules.is_abandoned(unit) and unit.state.role ~= Role.UNDO then
    for _, id in ipairs(unit.state.children) do
      local child = runs.load(id)
      if child and not child.head.settled then runs.cancel(child) end
    end
  end
  review(unit)
end

-- A child has settled, or has begun or ceased to wait for a person.
function children.tell_parent(child)
  local unit = units.find(child.head.parent)
  if not unit or unit.state.phase ~= Phase.PARKED or not unit.state.children then return end
  units.edit(unit)
  review(unit)
  units.save(unit)
  if unit.state.phase == Phase.READY then queues.offer(unit) end
end

return children
