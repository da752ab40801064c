-- The counts of a map's items, kept up to date so that no decision has to read the items.
local rules = require('rules')

local tallies = {}
local ANSWERED = rules.ANSWERED

function tallies.get(run, step)
  run.tallies = run.tallies or {}
  local tally = run.tallies[step.name]
  if not tally then
    local packed = redis.call('HGET', run.key, step.tally_field)
    tally = packed and cmsgpack.unpack(packed) or {}
    run.tallies[step.name] = tally
  end
  return tally
end

-- The tally, to be changed.
function tallies.edit(run, step)
  local tally = tallies.get(run, step)
  run.fields[step.tally_field] = tally
  return tally
end

local function add(tally, name, amount)
  local sum = (tally[name] or 0) + amount
  tally[name] = sum ~= 0 and sum or nil
end
tallies.add = add

local function count_closed(tally, state, sign)
  local status = state.status
  add(tally, 'closed', sign)
  if ANSWERED[status] or state.draft then add(tally, 'valued', sign) end
  if ANSWERED[status] then
    add(tally, 'ok', sign)
    if status == Status.DEGRADED then add(tally, 'degraded', sign) end
    if status == Status.COMPENSATED then add(tally, 'repaired', sign) end
    if status ~= Status.SUCCESS or state.untrusted then add(tally, 'untrusted', sign) end
    if state.gap then add(tally, 'gaps', sign) end
  elseif status == Status.COMPENSATING then
    add(tally, 'repairing', sign)
  elseif status == Status.UNDONE then
    add(tally, 'undone', sign)
  elseif state.error then
    local is_fault = status ~= Status.BLOCKED and state.error.kind ~= Kind.GAP
    if sign > 0 and (not tally.error or (is_fault and not tally.faults)) then tally.error = state.error end
    if is_fault then add(tally, 'faults', sign) end
    if status == Status.BLOCKED then add(tally, 'blocked', sign) end
  end
  if state.stuck then
    add(tally, state.role == Role.UNDO and 'undo_failed' or 'compensation_failed', sign)
    if sign > 0 then tally.stuck = state.stuck end
  end
end

-- Adds an item to its map's counts, or with `sign` -1 takes it out.
function tallies.count(item, sign)
  local state = item.state
  if not state.status and not state.phase and not state.spawned then return end
  local tally, closed = tallies.edit(item.run, item.step), rules.is_closed(state)
  if state.phase == Phase.RUNNING then add(tally, 'running', sign) end
  if state.waits_for_person then add(tally, 'asking', sign) end
  if rules.must_finish(item) then
    -- A decision that saw no write under way must not stand.
    if not tally.busy then item.run.changed = true end
    add(tally, 'busy', sign)
  end
  if state.spawned and not state.undone then add(tally, 'spawned', sign) end
  if state.write_uncertain and (closed or state.phase == Phase.STAGED) then add(tally, 'write_uncertain', sign) end
  if closed then count_closed(tally, state, sign) end
end

return tallies
