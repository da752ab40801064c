-- The ready lists. Each lane has four, and an entry of any is "time ref".
--
--   LANE           steps, and items that run again
--   LANE:maps      maps with items to hand out; one that has had its turn goes to the back
--   LANE:joins     joins, each of which waits for its chord's body
--   LANE:suspects  attempts that shared a process that crashed, and wait for a process apart
--
-- An entry is only a hint. The unit's own state says whether there is anything to start.
local context = require('context')
local lists = require('lists')
local messages = require('messages')
local plans = require('plans')
local runs = require('runs')
local timers = require('timers')
local units = require('units')
local writes = require('writes')

local queues = {}
local PROCESSES_CACHE_MS = 500

function queues.lane(run, step, role)
  return plans.queue(step, role) .. ':' .. (run.head.priority or 'normal')
end

-- A ready list's lane, its queue, its priority, and its kind, which is "" for steps.
function queues.parse(name)
  return string.match(name, '^(([^:]+):(%l+))(.*)$')
end

function queues.list(name)
  local list = lists.open(context.prefix .. Key.READY_LIST .. name)
  list.ready_name = name
  return list
end

function queues.time_of(entry)
  return tonumber(string.match(entry, '^%d+'))
end

-- An entry at the front is dated no later than the one behind it, so the first entry is always the oldest.
function queues.push(name, ref, to_front)
  local list, time = queues.list(name), context.now
  local first = to_front and lists.peek(list)
  local entry = writes.text(first and math.min(queues.time_of(first), time) or time) .. ' ' .. ref
  if first then lists.push_front(list, entry) else lists.push(list, entry) end
  local lane, _, _, kind = queues.parse(name)
  if kind == ListKind.JOINS then messages.send_body(lane, entry) end
  if kind == ListKind.SUSPECTS then timers.notify_workers(context.now) end
end

-- The first branch to leave its process opens the chord of its join, and the branches of this call are its header.
local function join_chord(run, join_name, lane, branches)
  local join = units.of_step(run, run.plan.steps[join_name])
  if not (join.state.chord or join.state.status or join.state.phase) then
    join.state.chord, context.chords = true, context.chords or {}
    context.chords[join] = {}
    units.save(join)
  end
  local header = context.chords and context.chords[join]
  if header then header[lane] = (header[lane] or 0) + branches end
end

function queues.enqueue(unit, to_front)
  local step, state = unit.step, unit.state
  local lane = queues.lane(unit.run, step, state.role)
  local join = step[unit.item and 'items_join' or 'join']
  if join then join_chord(unit.run, join, lane, 1) end
  local kind = state.suspect and ListKind.SUSPECTS or state.chord and ListKind.JOINS or ''
  queues.push(lane .. kind, unit.ref, kind == '' and (to_front or context.to_front))
end

function queues.enqueue_map(map, waiting_items)
  local lane = queues.lane(map.run, map.step, runs.state(map.run, map.step).role)
  if map.step.items_join then join_chord(map.run, map.step.items_join, lane, waiting_items) end
  queues.push(lane .. ListKind.MAPS, map.ref)
end

-- While a worker completes attempts, what becomes ready is collected, since that worker may go on with it.
function queues.offer(unit)
  local newly_ready = context.newly_ready
  if newly_ready then newly_ready[#newly_ready + 1] = unit else queues.enqueue(unit) end
end

local function processes_serving(queue)
  local known = context.app.processes[queue]
  if not known or context.now - known.at > PROCESSES_CACHE_MS then
    known = {at = context.now, count = 0}
    for _, stored in ipairs(redis.call('HVALS', context.prefix .. Key.WORKERS)) do
      local worker = cjson.decode(stored)
      for _, served in ipairs(worker.queues) do
        if served == queue then known.count = known.count + worker.processes end
      end
    end
    context.app.processes[queue] = known
  end
  return known.count
end

-- Before the lists are written: notes which of them have entries, and sends the messages that they need.
function queues.index_and_wake()
  local names = writes.sorted_set(context.prefix .. Key.READY_LISTS)
  for join, header in pairs(context.chords or {}) do
    for lane, branches in pairs(header) do
      local processes = math.max(processes_serving(string.match(lane, '^[^:]+')), 2)
      messages.send_headers(lane, join.ref, math.min(branches, processes))
    end
  end
  for _, list in next, context.lists do
    local name = list.ready_name
    if name and (list.front[1] or list.back[list.back_taken + 1] or lists.peek(list)) then
      local lane, _, _, kind = queues.parse(name)
      if list.front[1] or list.back[1] then names[name] = 0 end
      if kind == '' or kind == ListKind.MAPS then messages.wake(lane) end
    elseif name then
      names[name] = false
    end
  end
end

-- The names of the ready lists that have entries.
function queues.names()
  return redis.call('ZRANGE', context.prefix .. Key.READY_LISTS, 0, -1)
end

return queues
