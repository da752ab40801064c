-- Settling an attempt: its token is checked, its outcome stored, and what follows made ready.
--
-- A settlement is three arguments: a row of MessagePack values that `settle` names, the next state, and the value.
local breakers = require('breakers')
local graph = require('graph')
local journals = require('journals')
local limits = require('limits')
local maps = require('maps')
local moves = require('moves')
local rules = require('rules')
local runs = require('runs')
local sessions = require('sessions')
local stats = require('stats')
local units = require('units')
local writes = require('writes')

local settling = {ARGUMENTS = 3}
local decode, is_closed = cmsgpack.unpack, rules.is_closed
-- The scripts read only the status of a trusted success, so this stands in for its decoded state. Never change it.
local TRUSTED_SUCCESS = {status = Status.SUCCESS}

local function apply_extras(unit, extras)
  local run = unit.run
  if extras.breaker then breakers.tell(unit.step.path, extras.breaker) end
  if extras.journal then journals.write(unit, extras.journal) end
  for _, subject in ipairs(extras.withdrawn or {}) do writes.hash(run.key .. RunKey.QUESTIONS)[subject] = false end
  for subject, text in pairs(extras.questions or {}) do writes.hash(run.key .. RunKey.QUESTIONS)[subject] = text end
  if extras.questions then
    run.head.has_questions, run.head.decide_every_step, run.head.needs_gate, run.changed = true, true, true, true
  end
end

-- What follows from a unit's change from the state `old`. `total` is the size of a map that has just opened.
function settling.follow_up(unit, old, total)
  local state = unit.state
  if state.status == Status.COMPENSATING then unit.run.head.provisional, unit.run.changed = true, true end
  if unit.item then
    maps.item_changed(unit, old)
  elseif state.phase == Phase.OPEN then
    maps.open(unit, total)
  elseif is_closed(state) and not is_closed(old) then
    graph.close_step(unit)
  elseif not state.phase then
    runs.need_decision(unit.run)
  end
end

-- The map went on without this item, so its result must change nothing that was read.
local function drop_item(item)
  local state = units.edit(item)
  state.status, state.phase, state.session_id, state.attempt_number = nil, nil, nil, nil
  units.save(item)
end

-- Takes an attempt out of its session and returns its permit, or with `hand_over` gives that limit's name. With
-- `keep` its entry stays, so that its worker, should it come back, finds the attempt there and stops it.
local function release(session, number, may_have_permit, keep, hand_over)
  local key, field = sessions.key(session), string.format('%d', number)
  local ref, limit
  if may_have_permit or keep then ref, limit = sessions.parse(writes.read(key, field)) end
  writes.hash(key)[field] = keep and ref or false
  if hand_over then return limit end
  if limit then limits.return_permit(limit) end
end
settling.release = release

-- Settles the attempt whose arguments begin at `args[i]`. Gives its unit. If its token was refused it gives nil, and
-- whether the step may be a write, whose result must not be dropped.
function settling.settle(args, i, keep_entry)
  local ref, run_id, step_name, item, session, number, is_plain, outcome, cost, took, delay, entry, extras =
    decode(args[i])
  local unit = units.get(ref, run_id, step_name, item)
  local owned = rules.owns(unit, session, number)
  local permit = release(session, number, not owned or unit.step.limited, keep_entry, owned and unit.step.keeps_permit)
  if not owned then return nil, (unit and unit.step.effect) or (extras and extras.is_write) end
  local abandoned = rules.is_abandoned(unit)
  if abandoned and unit.item and not rules.must_finish(unit) then
    drop_item(unit)
    return unit
  end
  local old, packed, value = unit.state, args[i + 1], args[i + 2]
  local role, inherits = old.role or Role.RUN, old.halted or old.spawned
  local state = is_plain and not inherits and TRUSTED_SUCCESS or decode(packed)
  if inherits then state.halted, state.spawned, packed = old.halted, old.spawned, nil end
  if cost >= 0 then stats.note_cost(unit.step, role, cost) end
  if outcome ~= '' and not unit.run.plan.unlisted then stats.count_attempt(unit.step, role, outcome, took) end
  if entry then units.add_history(unit, state.logged - 1, entry) end
  if extras then apply_extras(unit, extras) end
  moves.apply(unit, state, delay, value ~= '' and value, packed, permit)
  settling.follow_up(unit, old, extras and extras.total)
  if abandoned and not unit.item then runs.need_decision(unit.run) end
  return unit
end

return settling
