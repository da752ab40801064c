-- A unit that is parked until its child runs have settled, its signal has come or its time is due, whichever is
-- first. The coordinator looks for the signal. A unit that waits for a time alone is simply delayed.
local context = require('context')
local queues = require('queues')
local rules = require('rules')
local runs = require('runs')
local timers = require('timers')
local units = require('units')

local waits = {}

-- Makes the state ready if its wait is over. Else notes whether it waits for nothing but people.
local function review(unit)
  local state, unsettled, asking = unit.state, 0, 0
  for _, id in ipairs(state.children or {}) do
    local child = runs.load(id)
    if child and not child.head.settled then
      unsettled, asking = unsettled + 1, asking + (child.head.status == RunStatus.WAITING and 1 or 0)
    end
  end
  local have_settled = state.children and unsettled < (state.any_child and #state.children or 1)
  local is_over = have_settled or (state.due and state.due <= context.now)
  local asks = not is_over and asking == unsettled or nil
  if asks or state.waits_for_person or state.signal then runs.decide_every_step(unit.run) end
  state.waits_for_person = asks
  if is_over then
    state.phase, state.children, state.signal, state.due = Phase.READY, nil, nil, nil
  elseif state.due then
    timers.set('unit|' .. unit.ref, state.due)
  end
end

-- Whether a handler has parked the unit. A signal's own step has that phase too, but is left to the coordinator.
function waits.is_parked(state)
  return state.phase == Phase.PARKED and (state.children or state.signal)
end

-- Called between `units.edit` and `units.save`.
function waits.park(unit)
  if rules.is_abandoned(unit) and unit.state.role ~= Role.UNDO then
    for _, id in ipairs(unit.state.children or {}) do
      local child = runs.load(id)
      if child and not child.head.settled then runs.cancel(child) end
    end
  end
  review(unit)
end

-- The unit's timer has fired, or a child of it has settled, or has begun or ceased to wait for a person.
function waits.notify(unit)
  if not unit or not waits.is_parked(unit.state) then return end
  units.edit(unit)
  review(unit)
  units.save(unit)
  if unit.state.phase == Phase.READY then queues.offer(unit) end
end

return waits
