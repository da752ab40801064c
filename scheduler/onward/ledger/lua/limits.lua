-- Limits on concurrency and rate, shared by all workers.
--
-- A permit belongs to an attempt's entry in its session, so it comes back however that attempt ends. A unit whose
-- work goes on elsewhere takes it over, until a move ends that. Work that is refused waits in its key's own list.
-- When there is room it is woken: it goes to the back of its queue, so that keys take turns, and the room is kept.
local context = require('context')
local lists = require('lists')
local queues = require('queues')
local rules = require('rules')
local timers = require('timers')
local units = require('units')
local writes = require('writes')

local limits = {}
local call = redis.call
local KEEP_ROOM_MS = 2000  -- for woken work that does not come to take it
local REFILL_MS = 25       -- empty buckets rest until a multiple of this, so that work is woken in batches
local MOST_WOKEN = 256

local function key_of(name)
  return context.prefix .. Key.LIMIT .. name
end

local function waiting_list(name)
  return lists.open(key_of(name) .. Key.WAITING)
end

-- Whatever is loaded is reviewed and stored when the call ends.
function limits.load(name)
  context.limits = context.limits or {}
  local limit = context.limits[name]
  if limit then return limit end
  local packed, now = call('GET', key_of(name)), context.now
  limit = packed and cmsgpack.unpack(packed) or {running = 0, waiting = 0, woken = 0, kept = 0, behind = 0}
  if limit.rate then
    limit.tokens = math.min(limit.burst, limit.tokens + math.max(now - limit.at, 0) * limit.rate / 1000)
  end
  limit.at, context.limits[name] = now, limit
  return limit
end

-- Changes a count of one key, and its sum over all of the limit's keys.
local function count(name, limit, what, amount)
  local totals, field = context.prefix .. Key.LIMIT_TOTALS, string.match(name, '^[^:]+') .. '|' .. what
  local total = (tonumber(writes.read(totals, field)) or 0) + amount
  limit[what], writes.hash(totals)[field] = limit[what] + amount, total > 0 and writes.text(total)
end

-- The tokens that a call lacks, beside those that are `kept`. One that costs more than the burst runs into debt.
local function shortfall(limit, cost, kept)
  return limit.rate and math.min(cost, limit.burst) + kept - limit.tokens or 0
end

local function has_slot(limit, woken)
  return not limit.concurrency or limit.running + woken < limit.concurrency
end

local function has_spare_room(limit, cost)
  return has_slot(limit, limit.woken) and shortfall(limit, cost, limit.kept) <= 0
end

local function give_up_room(limit, woken, tokens)
  limit.woken = limit.woken - woken
  limit.kept = limit.woken > 0 and math.max(limit.kept - tokens, 0) or 0
  limit.behind = math.min(limit.behind, limit.woken)
end

-- Wakes as many waiters as there is room for, and gives the cost of the first one left.
-- `probing` wakes one even without room, since its request carries the limit's numbers under a changed policy.
local function wake_waiters(name, limit, probing)
  local waiting, taken, first_cost = waiting_list(name), 0, nil
  while taken < limit.waiting do
    local cost, ref = string.match(lists.peek(waiting) or '0 gone', '^(%S+) (.+)$')
    cost = tonumber(cost)
    if taken == MOST_WOKEN or not (probing or has_spare_room(limit, cost)) then
      first_cost = cost
      break
    end
    lists.pop(waiting)
    taken = taken + 1
    local unit = units.find(ref)
    if unit and unit.state.phase == Phase.LIMITED then
      local state = units.edit(unit)
      state.phase, state.woken = Phase.READY, true
      units.save(unit)
      queues.enqueue(unit)
      if not rules.is_unwanted(unit) then  -- else it will not come for its room
        writes.sorted_set(key_of(name) .. Key.WOKEN)[ref] = context.now + KEEP_ROOM_MS
        limit.woken, limit.behind, limit.kept, probing = limit.woken + 1, limit.behind + 1, limit.kept + cost, false
      end
    end
  end
  if taken > 0 then count(name, limit, 'waiting', -taken) end
  return first_cost
end

local function round_up(time, grain)
  return math.ceil(time / grain) * grain
end

-- When to look at a limit again, or nil if it has nothing to remember but its running attempts.
local function next_review(limit, first_cost)
  local now = context.now
  local lapse = limit.woken > 0 and now + KEEP_ROOM_MS or nil
  if not first_cost then
    local used = limit.rate and limit.burst - limit.tokens or 0
    return lapse or (used > 0 and round_up(now + used * 1000 / limit.rate, 1000)) or nil
  end
  local short = shortfall(limit, first_cost, limit.kept)
  if not has_slot(limit, limit.woken) or (short > 0 and short > limit.burst - limit.tokens + 1e-6) then
    return lapse or now + Const.DAY_MS  -- only a permit that is taken or comes back can help
  end
  if short <= 0 then return now end
  limit.rests = math.min(round_up(now + short * 1000 / limit.rate, REFILL_MS), lapse or math.huge)
  return limit.rests
end

local function review(name, limit)
  local key, reviews = key_of(name), context.prefix .. Key.LIMIT_REVIEWS
  local woken = limit.woken > 0 and writes.sorted_set(key .. Key.WOKEN)
  if woken then
    for _, ref in ipairs(call('ZRANGE', key .. Key.WOKEN, '-inf', context.now, 'BYSCORE')) do woken[ref] = false end
    local left = call('ZCARD', key .. Key.WOKEN)
    for _, score in pairs(woken) do left = score and left or left - 1 end
    if left < limit.woken then give_up_room(limit, limit.woken - left, limit.kept * (1 - left / limit.woken)) end
  end
  -- A change of policy gives every limit the time 0.
  local probing = limit.waiting > 0 and call('ZSCORE', reviews, name) == '0'
  if probing or (limit.rests and limit.rests <= context.now) then limit.rests = nil end
  local time = limit.rests or next_review(limit, wake_waiters(name, limit, probing))
  writes.sorted_set(reviews)[name] = time or false
  if time and limit.waiting > 0 then timers.notify_workers(time) end
  if time or limit.running > 0 then writes.command('SET', key, cmsgpack.pack(limit)) else writes.command('DEL', key) end
end

function limits.review_loaded()
  for name, limit in pairs(context.limits) do review(name, limit) end
end

function limits.return_permit(name)
  local limit = limits.load(name)
  if limit.running > 0 then count(name, limit, 'running', -1) end
end

-- A newcomer that must wait gives its turn to woken work of its key, which may be far back in a long queue.
local function promote_woken(name, limit)
  local left = math.max(limit.behind - MOST_WOKEN, 0)
  local refs = call('ZRANGE', key_of(name) .. Key.WOKEN, -limit.behind, -left - 1)
  for i = #refs, 1, -1 do
    local unit = units.find(refs[i])
    if unit and unit.state.phase == Phase.READY then queues.enqueue(unit, true) end
  end
  limit.behind = left
end

-- A woken unit gives back the room that was kept for it, whether it goes on to take a permit or not.
function limits.arrive(unit, request)
  local limit, woken = limits.load(request.name), key_of(request.name) .. Key.WOKEN
  if limit.rate ~= request.rate then limit.rests = nil end
  limit.concurrency, limit.rate, limit.burst = request.concurrency, request.rate, math.max(request.rate or 1, 1)
  limit.tokens = math.min(limit.tokens or limit.burst, limit.burst)
  if unit.state.woken and call('ZSCORE', woken, unit.ref) then
    writes.sorted_set(woken)[unit.ref] = false
    give_up_room(limit, 1, request.cost)
  end
  return limit
end

-- Gives true with a permit, or false once the unit is in the limit's waiting list.
function limits.take_permit(unit, request)
  local limit, name, cost, woken = limits.arrive(unit, request), request.name, request.cost, unit.state.woken
  local has_room = has_slot(limit, 0) and shortfall(limit, cost, 0) <= 0
  if has_room and (woken or (limit.waiting == 0 and has_spare_room(limit, cost))) then
    count(name, limit, 'running', 1)
    if limit.rate then limit.tokens = limit.tokens - cost end
    return true
  end
  local push = woken and lists.push_front or lists.push
  push(waiting_list(name), cost .. ' ' .. unit.ref)
  count(name, limit, 'waiting', 1)
  if limit.behind > 0 and not woken then promote_woken(name, limit) end
  return false
end

return limits
