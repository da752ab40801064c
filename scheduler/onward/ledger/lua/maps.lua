-- Maps. Items wait in a list of the map's own, and the map has one entry in its lane, so it takes turns with others.
local context = require('context')
local graph = require('graph')
local lists = require('lists')
local queues = require('queues')
local rules = require('rules')
local runs = require('runs')
local tallies = require('tallies')
local units = require('units')

local maps = {}

function maps.waiting_key(run, step_name)
  return run.key .. RunKey.WAITING_ITEMS .. step_name
end

local function waiting_list(map)
  map.waiting = map.waiting or lists.open(maps.waiting_key(map.run, map.step.name))
  return map.waiting
end

local function room_in(map)
  local state = map.state
  if state.phase ~= Phase.OPEN or (state.role ~= Role.UNDO and rules.is_abandoned(map)) then return 0 end
  return (map.step.concurrency or math.huge) - (tallies.get(map.run, map.step).out or 0)
end

-- How many items the map could hand out now.
function maps.available(map)
  local room = room_in(map)
  return room > 0 and math.min(room, lists.length(waiting_list(map))) or 0
end

-- The item that the map hands out next, or nil.
function maps.peek(map)
  local item = room_in(map) > 0 and lists.peek(waiting_list(map))
  return item and units.of_item(map.run, map.step, item) or nil
end

-- Takes that item off the list and makes it ready. Gives false if it was not waiting after all.
function maps.hand_out(map, item)
  lists.pop(waiting_list(map))
  local state = item.state
  if state.phase ~= Phase.STAGED and (state.phase or state.status) then return false end
  units.edit(item).phase = Phase.READY
  units.save(item)
  tallies.add(tallies.edit(map.run, map.step), 'out', 1)
  return true
end

-- Gives the map an entry in its lane, if it has items to hand out and no entry yet.
function maps.enqueue(map)
  local available = not tallies.get(map.run, map.step).queued and maps.available(map) or 0
  if available > 0 then
    tallies.edit(map.run, map.step).queued = true
    queues.enqueue_map(map, available)
  end
end

function maps.dequeued(map)
  tallies.edit(map.run, map.step).queued = nil
end

-- Gives true if the map had items to hand out and no entry.
function maps.restore_entry(map)
  if maps.available(map) == 0 then return false end
  local list = queues.list(queues.lane(map.run, map.step, map.state.role) .. ListKind.MAPS)
  for _, entry in ipairs(redis.call('LRANGE', list.key, 0, 999)) do
    if string.match(entry, ' (.+)') == map.ref then return false end
  end
  if lists.length(list) > 1000 then return false end
  maps.dequeued(map)
  maps.enqueue(map)
  return true
end

local function offer(map)
  if tallies.get(map.run, map.step).queued then return end
  if context.newly_ready then queues.offer(map) else maps.enqueue(map) end
end

-- A map whose every item is a trusted success ends here. Any other end is the coordinator's to judge.
local function review(map)
  local run, state, tally = map.run, map.state, tallies.get(map.run, map.step)
  if state.phase ~= Phase.OPEN or state.role or state.halted then
    if not tally.busy or (state.status == Status.COMPENSATING and not tally.repairing) then runs.need_decision(run) end
  elseif tally.closed == tally.total then
    if tally.ok ~= tally.total or tally.untrusted or tally.gaps then return runs.need_decision(run) end
    state.status, state.phase, state.error = Status.SUCCESS, nil, nil
    units.save(map)
    graph.close_step(map)
  elseif tally.asking == (tally.total or 0) - (tally.closed or 0) or tally.asking == (map.step.concurrency or -1) then
    runs.need_decision(run)
  end
end

function maps.open(map, total)
  local run, tally = map.run, tallies.edit(map.run, map.step)
  tally.total, tally.out, tally.queued = total > 0 and total or nil, nil, nil
  if not map.state.role and not run.head.barrier then
    for _, edge in ipairs(map.step.next) do
      if edge.streams then graph.count_down(run, run.plan.steps[edge.step]) end
    end
  end
  offer(map)
  review(map)
end

-- Whether the map after this one can go on with the item. A write, or an item with no draft, awaits the repair.
local function is_passed_on(state, follower)
  if state.status ~= Status.COMPENSATING then return rules.is_closed(state) end
  return state.draft ~= nil and not follower.writes
end

-- What follows from an item's change from the state `old`.
function maps.item_changed(item, old)
  local run, step, state = item.run, item.step, item.state
  local map, closes = units.of_step(run, step), rules.is_closed(state) and not rules.is_closed(old)
  if closes or (old.role == Role.UNDO and not state.phase) then
    local tally = tallies.edit(run, step)
    if tally.out then tallies.add(tally, 'out', -1) end
    if step.concurrency then offer(map) end
  end
  if step.streamed and not run.head.barrier then
    for _, edge in ipairs(step.next) do
      local follower = run.plan.steps[edge.step]
      local streams = edge.streams or (edge.follows and runs.state(run, follower).streaming)  -- opened by 0.1.0
      if streams and is_passed_on(state, follower) and not is_passed_on(old, follower) then
        follower = units.of_step(run, follower)
        lists.push(waiting_list(follower), item.item)
        offer(follower)
      end
    end
  end
  if closes and not rules.ANSWERED[state.status] and graph.fails_fast(run) then runs.need_decision(run) end
  review(map)
end

return maps
