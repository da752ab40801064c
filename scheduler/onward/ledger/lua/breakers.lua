-- Breakers. Work that an open one refuses waits in its list at no cost, and one timer lets a probe through.
local context = require('context')
local lists = require('lists')
local moves = require('moves')
local plans = require('plans')
local sessions = require('sessions')
local timers = require('timers')
local units = require('units')
local writes = require('writes')

local breakers = {}
local CHECK_PROBE_MS = 1000  -- a probe may be cancelled, or die, without reporting to its breaker
local MOST_WOKEN = 256

local function load(path)
  local packed = writes.read(context.prefix .. Key.BREAKERS, path)
  return packed and cmsgpack.unpack(packed) or {failures = 0}
end

local function store(path, breaker)
  writes.hash(context.prefix .. Key.BREAKERS)[path] = breaker
end

local function waiting_list(path)
  return lists.open(context.prefix .. Key.BREAKER .. path .. Key.WAITING)
end

local function has_probe(breaker)
  return breaker.session and writes.read(sessions.key(breaker.session), breaker.number)
end

-- `report` is {healthy}, or for a failure the breaker's {failures, reset}.
function breakers.tell(path, report)
  local breaker = load(path)
  if report.healthy then
    if breaker.failures > 0 then store(path, false) end
    if breaker.opens_at then timers.set('breaker|' .. path, context.now) end
    return
  end
  breaker.failures = breaker.failures + 1
  if breaker.failures >= report.failures then
    breaker.opens_at = context.now + report.reset
    if lists.peek(waiting_list(path)) then timers.set_no_later('breaker|' .. path, breaker.opens_at) end
  end
  store(path, breaker)
end

-- Whether this attempt may make its call. Once an open breaker is due, one attempt at a time may, as a probe.
function breakers.lets_through(path, session, number)
  local breaker = load(path)
  if not breaker.opens_at or (breaker.session == session and breaker.number == number) then return true end
  if context.now < breaker.opens_at or has_probe(breaker) then return false end
  breaker.session, breaker.number = session, number
  store(path, breaker)
  return true
end

function breakers.add_waiter(unit)
  local path = unit.step.path
  local breaker = load(path)
  lists.push(waiting_list(path), unit.ref)
  timers.set_no_later('breaker|' .. path, math.max(breaker.opens_at, context.now + 1))
  moves.make_limited(unit, 'waits for its breaker to close')
end

-- Whether a ready unit is sure to be refused, so that no worker need start it to find that out.
function breakers.is_sure_to_refuse(unit)
  local step, state = unit.step, unit.state
  if not step.waits_for_breaker or state.role or state.woken or state.delegated or (step.map and not unit.item) then
    return false
  end
  return context.now < (load(step.path).opens_at or 0)
end

-- Wakes up to `wanted` waiters. Gives how many entries it took, since some are for work that has ended.
local function wake(waiting, wanted)
  local taken = 0
  while wanted > 0 and taken < MOST_WOKEN and lists.peek(waiting) do
    local unit = units.find(lists.pop(waiting))
    taken = taken + 1
    if unit and unit.state.phase == Phase.LIMITED then
      moves.make_ready(unit)
      wanted = wanted - 1
    end
  end
  return taken
end

function breakers.on_timer(path)
  local breaker, waiting, now = load(path), waiting_list(path), context.now
  local again, fallback = now, plans.setting(path, 'fallback', true)
  if breaker.opens_at and fallback ~= (breaker.fallback ~= false) then
    -- Policy has switched the step's fallback, so each waiter asks once more.
    breaker.fallback, breaker.to_wake = fallback, fallback and lists.length(waiting) or nil
    store(path, breaker)
  end
  if not breaker.opens_at then
    wake(waiting, MOST_WOKEN)
  elseif breaker.to_wake then
    local left = breaker.to_wake - math.max(wake(waiting, breaker.to_wake), 1)
    breaker.to_wake = left > 0 and lists.peek(waiting) and left or nil
    store(path, breaker)
  elseif now < breaker.opens_at then
    again = breaker.opens_at
  elseif has_probe(breaker) or wake(waiting, 1) < MOST_WOKEN then
    again = now + CHECK_PROBE_MS
  end
  if lists.peek(waiting) then timers.set('breaker|' .. path, again) end
end

return breakers
