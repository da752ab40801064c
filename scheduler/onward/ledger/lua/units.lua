-- A unit is a step, or one item of a map: a table of `run`, `step`, `item`, `ref` and `state`.
--
-- A ref names one: "run|step" or "run|step|item". A state is changed between `units.edit` and `units.save`.
local context = require('context')
local runs = require('runs')
local tallies = require('tallies')
local timers = require('timers')
local writes = require('writes')

local units = {}

function units.of_step(run, step, ref)
  run.units = run.units or {}
  local unit = run.units[step]
  if not unit then
    unit = {run = run, step = step, ref = ref or run.id .. '|' .. step.name, state = runs.state(run, step)}
    run.units[step] = unit
  end
  return unit
end

function units.items_key(run, step_name)
  return run.key .. RunKey.ITEMS .. step_name
end

function units.of_item(run, step, item, ref)
  ref, run.units = ref or run.id .. '|' .. step.name .. '|' .. item, run.units or {}
  local unit = run.units[ref]
  if not unit then
    local key, field = units.items_key(run, step.name), Field.STATE .. item
    local packed = redis.call('HGET', key, field)
    local state = packed and cmsgpack.unpack(packed) or runs.new_state()
    unit = {run = run, step = step, item = item, ref = ref, state = state, key = key, field = field}
    run.units[ref], context.effort = unit, context.effort + 1
  end
  return unit
end

-- The unit, or nil if its run or its step is gone. `item` is "" for a step.
function units.get(ref, run_id, step_name, item)
  local run = run_id and runs.load(run_id, step_name)
  local step = run and run.plan.steps[step_name]
  if not step then return nil end
  return item == '' and units.of_step(run, step, ref) or units.of_item(run, step, item, ref)
end

function units.find(ref)
  return units.get(ref, string.match(ref, '^([^|]+)|([^|]+)|?(%d*)$'))
end

function units.edit(unit)
  if unit.state.due then timers.cancel('unit|' .. unit.ref) end
  if unit.item then tallies.count(unit, -1) end
  return unit.state
end

-- `packed` is the state as it is stored, if the caller has that at hand.
function units.save(unit, value, packed)
  local run = unit.run
  if unit.item then
    tallies.count(unit, 1)
    local fields = writes.hash(unit.key)
    fields[unit.field] = packed or unit.state
    if value then fields[Field.VALUE .. unit.item] = value end
    return
  end
  local step = unit.step
  run.states[step.name], run.fields[step.state_field], run.changed = unit.state, packed or unit.state, true
  if value then run.fields[step.value_field], run.head.bytes = value, (run.head.bytes or 0) + #value end
end

-- The history keeps a unit's first attempts and its latest ones.
function units.add_history(unit, number, entry)
  local first, latest = Const.HISTORY_FIRST, Const.HISTORY_LATEST
  local slot = number < first and number or first + (number - first) % latest
  writes.hash(unit.run.key .. RunKey.HISTORY)[unit.step.name .. '|' .. (unit.item or '') .. '|' .. slot] = entry
end

return units
