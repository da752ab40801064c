-- Giving a unit its next state, together with the ready entry or the timer that the state calls for.
local context = require('context')
local limits = require('limits')
local queues = require('queues')
local rules = require('rules')
local runs = require('runs')
local timers = require('timers')
local units = require('units')
local waits = require('waits')

local moves = {}

-- `permit` names a limit whose permit the unit is given. It keeps one for as long as its work goes on elsewhere.
function moves.apply(unit, state, delay, value, packed, permit)
  local was_ready = units.edit(unit).phase == Phase.READY
  permit, unit.state = permit or unit.state.permit, state
  if permit and state.delegated and state.phase then
    state.permit = permit
  elseif permit then
    limits.return_permit(permit)
  end
  if not state.phase then return units.save(unit, value, packed) end
  if delay > 0 then state.due = context.now + delay end
  if state.phase == Phase.DELAYED then timers.set('unit|' .. unit.ref, state.due) end
  if waits.is_parked(state) then waits.park(unit) end
  units.save(unit, value)
  if state.phase == Phase.READY and not was_ready then queues.offer(unit) end
end

function moves.make_ready(unit)
  local state = units.edit(unit)
  state.phase, state.due = Phase.READY, nil
  units.save(unit)
  queues.offer(unit)
end

-- The caller has put the unit in the waiting list of a limit or a breaker.
function moves.make_limited(unit, reason)
  local state = units.edit(unit)
  if state.status == Status.RUNNING then state.status = state.error and Status.FAILED_RETRYABLE or nil end
  state.phase, state.session_id, state.attempt_number, state.woken, state.reason = Phase.LIMITED, nil, nil, nil, reason
  units.save(unit)
  if rules.is_abandoned(unit) then runs.need_decision(unit.run) end
end

return moves
