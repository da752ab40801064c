-- Which work a process takes: what its own attempts have made ready, and then the ready lists in turn.
local claims = require('claims')
local context = require('context')
local lists = require('lists')
local maps = require('maps')
local plans = require('plans')
local queues = require('queues')
local runs = require('runs')
local units = require('units')
local writes = require('writes')

local dispatch = {}
local MESSAGE_COST = 500    -- microseconds: about what one Celery message takes
local LOCAL_BRANCHES = 128
local STRETCH = 4           -- how much larger a batch may grow, so that a cheap fan-out stays whole
local TURN = 256            -- the most entries that one list gives in its turn
local MOST_EFFORT = 3000    -- records and entries read in a call, which bounds the time for stale ones
local PASSED_OVER = 8       -- a list that has waited for so many turns of higher priorities gets the next
local LEVELS = Const.KOMBU_LEVELS

local function is_open_map(unit)
  return unit.state.phase == Phase.OPEN
end

local function enqueue(unit)
  if is_open_map(unit) then maps.enqueue(unit) else queues.enqueue(unit) end
end

local function serves(claim, unit)
  return claim.process.queues[plans.queue(unit.step, unit.state.role)]
end

-- Takes items until the map has no more to hand out, or this claim has had its turn. Gives false if it took none.
local function take_items(claim, map, stretch)
  for taken = 0, TURN - 1 do
    local item = not claim.full and maps.peek(map)
    if not item or not claims.fits(claim, item, stretch) then return taken > 0 or item == nil end
    if maps.hand_out(map, item) and not claims.take(claim, item, stretch) then queues.enqueue(item, true) end
  end
  return true
end

-- A fan-out stays in its process only if each branch is measured to cost less than the message that would move it.
local function stays_here(claim, branches)
  local count = 0
  for _, unit in ipairs(branches) do
    local step, size = unit.step, is_open_map(unit) and maps.available(unit) or 1
    local lists_items = step.map and not unit.item and not is_open_map(unit)
    local cost = (lists_items or size == 0) and 0 or step.usual_cost[unit.state.role or Role.RUN]
    count = count + size
    if not cost or cost > MESSAGE_COST or count > LOCAL_BRANCHES or not serves(claim, unit) then return false end
  end
  return plans.setting(branches[1].run.plan.name, 'fan_out') ~= 'chord'
end

-- Goes on with what one completed attempt has made ready, as far as that is right for this process.
function dispatch.continue_with(claim, ready)
  local fans_out = ready[2] or is_open_map(ready[1])
  local here, left = not fans_out or stays_here(claim, ready), {}
  for _, unit in ipairs(ready) do
    if not here or unit.state.chord or unit.state.suspect or claim.process.suspects then
      enqueue(unit)
    elseif is_open_map(unit) then
      if not context.config.paused then take_items(claim, unit, STRETCH) end
      maps.enqueue(unit)
    elseif not claims.take(claim, unit, STRETCH) then
      left[#left + 1] = unit
    end
  end
  for i = #left, 1, -1 do queues.enqueue(left[i], true) end
end

local function take_first_steps(claim, run)
  local ready = {}
  for _, name in ipairs(run and run.plan.roots or {}) do
    local unit = units.of_step(run, run.plan.steps[name])
    if unit.state.phase == Phase.READY then ready[#ready + 1] = unit end
  end
  if ready[1] then dispatch.continue_with(claim, ready) end
end

-- The maps at the head of the list each get a turn, and go to the back if they have items left.
local function take_map(claim, list, ref)
  local map = units.find(ref)
  if map and maps.peek(map) then
    if claims.set_aside(map, ListKind.MAPS) then return lists.pop(list) end
    if serves(claim, map) and not take_items(claim, map, 1) then return false end
    if claim.process.before and maps.peek(map) then return true end  -- a stranded map keeps its age
  end
  lists.pop(list)
  if map then
    maps.dequeued(map)
    maps.enqueue(map)
  end
  return true
end

local function take_entry(claim, list, entry, kind)
  local run_id, step_name, item = string.match(entry, '^%d+ ([^|]+)|([^|]*)|?(%d*)$')
  local ref = string.sub(entry, string.find(entry, ' ', 1, true) + 1)
  if kind == ListKind.MAPS then return take_map(claim, list, ref) end
  if step_name == '' then
    -- Its steps may not fit a claim that has begun, and would then leave as a chord for no gain.
    if claim.cost > Const.BATCH_COST or #claim.in_turn >= claim.process.batch then return false end
    lists.pop(list)
    take_first_steps(claim, runs.load(run_id))
    return true
  end
  local unit = units.get(ref, run_id, step_name, item)
  local group = unit and unit.state.phase == Phase.READY and unit.state.suspect
  if group and claim.process.suspects then
    claim.group = claim.group or group
    if group ~= claim.group then return false end
  end
  if unit and not claims.take(claim, unit, 1) then return false end
  return lists.pop(list)
end

-- Gives true if the list had its turn, and false if the claim has no room for its first entry.
local function take_from(claim, name, before)
  local list, kind, count = queues.list(name), select(4, queues.parse(name)), claim.count
  for turn = 1, TURN do
    local entry = not claim.full and lists.peek(list)
    if not entry or (before and queues.time_of(entry) >= before) then break end
    if not take_entry(claim, list, entry, kind) then return turn > 1 end
    if context.effort > MOST_EFFORT or claim.count - count >= TURN then break end
  end
  return true
end

local function served_lists(process, kinds)
  local names, seen = queues.names(), {}
  for _, list in next, context.lists do names[#names + 1] = list.ready_name end
  local served, turns = {}, context.app.turns
  for _, name in ipairs(names) do
    local _, queue, priority, kind = queues.parse(name)
    if process.queues[queue] and kinds[kind] and not seen[name] then
      turns[name] = turns[name] or {name = name, level = LEVELS[priority], last = 0, passed_over = 0}
      served[#served + 1], seen[name] = turns[name], true
    end
  end
  return served
end

-- By priority, and within one the list whose turn was longest ago.
local function comes_first(a, b)
  local a_level = a.passed_over >= PASSED_OVER and -1 or a.level
  local b_level = b.passed_over >= PASSED_OVER and -1 or b.level
  if a_level ~= b_level then return a_level < b_level end
  if a.last ~= b.last then return a.last < b.last end
  return a.name < b.name
end

local turns_given = 0
local ORDINARY, SUSPECTS = {[''] = true, [ListKind.MAPS] = true}, {[ListKind.SUSPECTS] = true}
local EVERY_KIND = {[''] = true, [ListKind.MAPS] = true, [ListKind.JOINS] = true, [ListKind.SUSPECTS] = true}

-- Fills the claim from the ready lists. Gives true if it left entries that another call could take at once.
function dispatch.take_ready(claim)
  local process = claim.process
  local served = served_lists(process, process.before and EVERY_KIND or process.suspects and SUSPECTS or ORDINARY)
  table.sort(served, comes_first)
  local has_ended, more, first_level = false, false, nil
  for _, turn in ipairs(served) do
    local list, count = queues.list(turn.name), claim.count
    has_ended = has_ended or claim.full
    if not has_ended and take_from(claim, turn.name, process.before) then
      turns_given = turns_given + 1
      turn.last, turn.passed_over = turns_given, 0
      first_level = first_level or (claim.count > count and turn.level) or nil
      -- What is left of this list comes before the next one, which may have a lower priority.
      has_ended = lists.peek(list) ~= nil
      more = more or has_ended
    else
      has_ended = true
      if first_level and turn.level > first_level then turn.passed_over = turn.passed_over + 1 end
    end
  end
  return more
end

-- A chord's body names its join as "lane time ref".
function dispatch.take_join(claim, body)
  local lane, entry, ref = string.match(body, '^([^: ]+:%l+) (%d+ (.+))$')
  local unit = lane and units.find(ref)
  if not lane or (unit and not claims.take(claim, unit, 1)) then return end
  local name = lane .. ListKind.JOINS
  local list = queues.list(name)
  if lists.peek(list) == entry then return lists.pop(list) end
  writes.command('LREM', list.key, 1, entry)
end

return dispatch
