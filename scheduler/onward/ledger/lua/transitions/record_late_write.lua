-- Records the result of a write whose attempt had lost its token.
--
-- In:  the unit's ref; the state that the result was judged on; the next state, delay, value and history entry; and
--      a `LateWrite` for the run's next decision, or "".
-- Out: 1, or 0 if the unit has changed since it was read.
local finish = require('finish')
local moves = require('moves')
local runs = require('runs')
local settling = require('settling')
local units = require('units')

return function(args)
  local ref, judged, packed, delay, value, entry, note = unpack(args, 2)
  local unit = units.find(ref)
  if not unit or redis.call('HGET', unit.key or unit.run.key, unit.field or unit.step.state_field) ~= judged then
    return 0
  end
  local old, state, head = unit.state, cmsgpack.unpack(packed), unit.run.head
  units.add_history(unit, state.logged - 1, entry)
  moves.apply(unit, state, tonumber(delay), value ~= '' and value)
  if note ~= '' then
    head.late_writes = head.late_writes or {}
    local name = unit.step.name .. '|' .. (unit.item or '')
    local earlier = head.late_writes[name]
    head.late_writes[name] = earlier and earlier.stands_apart and earlier or cmsgpack.unpack(note)
    head.settled, head.needs_gate = nil, true
  end
  if state.phase ~= Phase.RUNNING then settling.follow_up(unit, old) end
  runs.need_decision(unit.run)
  finish.write(true)
  return 1
end
