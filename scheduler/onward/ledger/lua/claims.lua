-- A claim: the units that one process starts in one call.
--
-- Async handlers, and all handlers on the async pool, run side by side. Sync ones run one after another, so a
-- process claims several only if all are measured to be cheap. Costs are in microseconds.
local breakers = require('breakers')
local context = require('context')
local inputs = require('inputs')
local lists = require('lists')
local plans = require('plans')
local queues = require('queues')
local rules = require('rules')
local runs = require('runs')
local units = require('units')

local claims = {}
local BLOCKING_COST = 5000  -- an async handler above this is run as if it were sync

-- `process` is a `ProcessProfile`. It has `room` for more attempts, `running` ones side by side, and `waiting` sync
-- ones that it has yet to begin.
function claims.new(process, room, running, waiting)
  return {
    process = process, room = room, running = running, waiting = waiting, in_turn = {}, side_by_side = {},
    count = 0, cost = 0, bytes = 0, full = room <= 0 or running >= process.capacity,
  }
end

local function can_share(claim, unit, role)
  if claim.process.threads then return true end
  local step = unit.step
  if step.map and not unit.item then return false end
  return step.handlers[role].is_async and (step.usual_cost[role] or 0) < BLOCKING_COST
end

-- What a sync attempt adds to a batch, or nil if it must be claimed alone. A write's start is stored just before
-- its call and its end at once, and a permit must not wait for a batch to end.
local function cost_in_batch(unit, role)
  local step = unit.step
  if step.map and not unit.item then return (unit.run.head.bytes or 0) < 4096 and 200 or nil end
  if step.acts or step.limited or role ~= Role.RUN then return nil end
  return step.recent_cost[role]
end

local function scopes_of(unit)
  return {'queue:' .. plans.queue(unit.step, unit.state.role), 'flow:' .. unit.run.plan.name, 'step:' .. unit.step.path}
end

local function pause_on(unit)
  -- Work that is set aside after its resume would stay there, so the cached policy is not enough.
  if context.config.read_at ~= context.now then context.read_config() end
  local paused = context.config.paused or {}
  for _, scope in ipairs(scopes_of(unit)) do
    if paused[scope] then return scope end
  end
end

-- Whether the unit may be in the list of a pause, or of one that is being lifted.
function claims.is_set_aside(unit)
  for _, scope in ipairs(scopes_of(unit)) do
    local is_paused = context.config.paused and context.config.paused[scope]
    if is_paused or redis.call('ZSCORE', context.prefix .. Key.TIMERS, 'resume|' .. scope) then return true end
  end
end

-- Sets a unit or a map aside, if it is paused. `kind` is the kind of ready list that it returns to.
function claims.set_aside(unit, kind)
  if not context.config.paused then return false end
  local scope = pause_on(unit)
  if not scope then return false end
  local name = queues.lane(unit.run, unit.step, unit.state.role) .. kind
  lists.push(lists.open(context.prefix .. Key.PAUSED .. scope), name .. ' ' .. unit.ref)
  return true
end

-- Whether the claim has room for the unit; if so, also what it adds to the batch, or nil if it runs side by side.
-- `stretch` multiplies the size of a batch, for work that would otherwise have to leave this process.
function claims.fits(claim, unit, stretch)
  if claim.full then return false end
  local role = unit.state.role or Role.RUN
  if can_share(claim, unit, role) then return true end
  if claim.running > 0 then return false end
  local cost = cost_in_batch(unit, role)
  if claim.count + claim.waiting == 0 then return true, cost or math.huge end
  local has_room = #claim.in_turn + claim.waiting < claim.process.batch * (claim.process.batch > 1 and stretch or 1)
  return has_room and cost ~= nil and claim.cost + cost <= Const.BATCH_COST * stretch, cost
end

local function start(claim, unit, cost)
  local state, run = units.edit(unit), unit.run
  if not rules.is_closed(state) then
    state.status = Status.RUNNING
    local head = run.head
    if head.status == RunStatus.PENDING or head.status == RunStatus.WAITING then
      head.status, run.changed = head.ended and RunStatus.COMPENSATING or RunStatus.RUNNING, true
    end
  end
  state.phase, state.worker, state.started, state.chord = Phase.RUNNING, claim.process.worker, context.now, nil
  units.save(unit)
  local row, size = inputs.read(unit)
  local started = cost and claim.in_turn or claim.side_by_side
  started[#started + 1], unit.row = unit, row
  claim.count, claim.cost, claim.bytes = claim.count + 1, claim.cost + (cost or 0), claim.bytes + size
  claim.full = claim.count >= claim.room or claim.running + #claim.side_by_side >= claim.process.capacity
    or claim.bytes > Const.READ_BYTES or (cost or 0) > Const.BATCH_COST
end

-- Starts the unit, or passes it on if it is paused or for another queue. Gives false if it must wait for room.
function claims.take(claim, unit, stretch)
  if unit.state.phase ~= Phase.READY then return true end
  if rules.is_unwanted(unit) then
    if not unit.item then runs.need_decision(unit.run) end
  elseif claims.set_aside(unit, unit.state.suspect and ListKind.SUSPECTS or '') then
    return true
  elseif breakers.is_sure_to_refuse(unit) then
    breakers.add_waiter(unit)
  elseif not claim.process.queues[plans.queue(unit.step, unit.state.role)] then
    queues.enqueue(unit)
  else
    local fits, cost = claims.fits(claim, unit, stretch)
    if not fits then return false end
    start(claim, unit, cost)
  end
  return true
end

return claims
