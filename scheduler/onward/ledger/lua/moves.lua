-- Giving a unit its next state, together with the ready entry or the timer that the state calls for.
local children = require('children')
local context = require('context')
local queues = require('queues')
local timers = require('timers')
local units = require('units')

local moves = {}

function moves.apply(unit, state, delay, value, packed)
  local was_ready = units.edit(unit).phase == Phase.READY
  unit.state = state
  if not state.phase then return units.save(unit, value, packed) end
  if state.phase == Phase.PARKED and state.children then children.park(unit) end
  if state.phase == Phase.DELAYED then
    state.due = delay > 0 and context.now + delay or state.due
    timers.set('unit|' .. unit.ref, state.due)
  end
  units.save(unit, value)
  if state.phase == Phase.READY and not was_ready then queues.offer(unit) end
end

function moves.make_ready(unit)
  local state = units.edit(unit)
  state.phase, state.due = Phase.READY, nil
  units.save(unit)
  queues.offer(unit)
end

return moves
