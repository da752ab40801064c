-- Questions about a unit's state. The tables come from the coordinator, so that Python and Lua cannot differ.
local context = require('context')
local runs = require('runs')

local rules = {}
local UNFINISHED, MUST_FINISH, CLEANUP = Const.UNFINISHED, Const.MUST_FINISH, Const.CLEANUP_ROLES

rules.ANSWERED = Const.ANSWERED

-- Whether the unit has ended on the main path. Its compensator or undo may still be running.
function rules.is_closed(state)
  return state.status ~= nil and not UNFINISHED[state.status]
end

-- Whether the unit goes on although its run no longer waits for it.
function rules.must_finish(unit)
  local state, step = unit.state, unit.step
  if not state.phase then return false end
  local row = 1 + (CLEANUP[state.role or ''] and 8 or 0) + (step.map and not unit.item and 4 or 0)
    + ((state.write_uncertain or state.delegated) and 2 or 0) + (step.acts and 1 or 0)
  return MUST_FINISH[state.phase][row]
end

-- Whether the run has stopped waiting for the unit. Workers are told the answer, and do not work it out again.
function rules.is_abandoned(unit)
  local head = unit.run.head
  if head.cancelled or head.overdue or (head.deadline and context.now >= head.deadline) then return true end
  if not unit.item then return unit.state.halted or false end
  local map = runs.state(unit.run, unit.step)
  return map.halted or map.phase ~= Phase.OPEN or map.role ~= nil
end

function rules.is_unwanted(unit)
  return rules.is_abandoned(unit) and not rules.must_finish(unit)
end

-- Whether this token, a session and an attempt's number in it, is the one that may settle the unit.
function rules.owns(unit, session, number)
  local state = unit and unit.state
  return state and state.phase == Phase.RUNNING and state.session_id == session and state.attempt_number == number
end

return rules
