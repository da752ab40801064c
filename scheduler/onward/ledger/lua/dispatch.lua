-- Where ready work goes: on in this process, into a chord, or back to the queue.
--
-- Costs are in microseconds: a sync handler's run time, or the time that an async one keeps its loop busy.

local MESSAGE_COST = 500   -- about what one Celery message takes
local CHUNK_COST = 20000   -- the most work that a process holds behind a step that is not cheap
local BLOCKING_COST = 5000 -- an async handler above this is run as if it were sync
local LOCAL_BRANCHES = 128

local function cost_of(step, role, is_item)
  if step.map and not is_item then return 0 end
  return step.cost[role or 'run']
end

-- Whether this process may run the handler beside others.
local function can_share(profile, step, role, is_item)
  if profile.threads then return true end
  if step.map and not is_item then return false end
  return step.handlers[role or 'run'].is_async and (step.usual_cost[role or 'run'] or 0) < BLOCKING_COST
end

local function is_cheap(branches)
  if #branches > LOCAL_BRANCHES then return false end
  for _, branch in ipairs(branches) do
    local step = branch.step
    local cost = step.map and not branch.item and 0 or step.usual_cost[role_at(branch) or 'run']
    if not cost or cost > MESSAGE_COST then return false end
  end
  return true
end

-- Records the header messages of a chord. Workers split a header further once they know what it costs.
local function record_headers(lane, branches, headers)
  local refs, shared = {}, true
  for i, branch in ipairs(branches) do
    refs[i] = branch.ref
    shared = shared and branch.step.handlers[role_at(branch) or 'run'].is_async
  end
  local slots = slots_for(string.match(lane, '^[^:]+')) * (shared and 1 or 2)
  local size = math.min(BATCH, math.ceil(#refs / slots))
  for first = 1, #refs, size do headers[#headers + 1] = record_message(lane, refs, first, first + size - 1) end
end

local function serves(turn, at)
  return turn.room > 0 and turn.profile.queues[queue_of(at.step, role_at(at))]
end

local function route_one(turn, at)
  if turn.in_chord and at.step.join and not at.item and not at.unit.role and not turn.join then
    turn.join = at
  elseif serves(turn, at) then
    turn.next[#turn.next + 1] = at
  else
    enqueue(at)
  end
end

-- `fans_out` is false for items that only top up a running map.
local function route_many(turn, ready, fans_out)
  local lanes, headers = {}, {}
  for _, branch in ipairs(ready) do
    local lane = lane_of(branch.run, branch.step, role_at(branch))
    local branches = lanes[lane]
    if branches then branches[#branches + 1] = branch else lanes[lane] = {branch} end
  end
  for lane, branches in pairs(lanes) do
    if serves(turn, branches[1]) and is_cheap(branches) then
      for _, branch in ipairs(branches) do turn.next[#turn.next + 1] = branch end
    elseif fans_out then
      record_headers(lane, branches, headers)
    else
      for _, branch in ipairs(branches) do post(lane, branch.ref) end
    end
  end
  if #headers > 0 then
    turn.chords = turn.chords or {}
    table.insert(turn.chords, headers)
  end
end

-- Routes what has become ready since the last time.
local function route_fresh(turn, fans_out)
  if #fresh == 1 then
    route_one(turn, fresh[1])
    fresh[1] = nil
  elseif #fresh > 1 then
    route_many(turn, fresh, fans_out)
    fresh = {}
  end
end

-- Held work is stored as a list of "lane ref". Until it is stored, an entry may also be a place.
local function stored_entry(entry)
  if type(entry) == 'string' then return entry end
  return lane_of(entry.run, entry.step, role_at(entry)) .. ' ' .. entry.ref
end

local function release(entries, first)
  local lanes = {}
  for i = first, #entries do
    local lane, ref = string.match(stored_entry(entries[i]), '^(%S+) (.+)$')
    lanes[lane] = lanes[lane] or {}
    table.insert(lanes[lane], ref)
  end
  for lane, refs in pairs(lanes) do hand_back(lane, refs) end
end

local function release_held(hold)
  local key = P .. 'held:' .. hold
  release(call('LRANGE', key, 0, -1), 1)
  call('DEL', key)
end

-- How many of `count` units a process may hold behind a step of this cost.
local function share_of(count, cost, queue)
  if cost and cost <= MESSAGE_COST then return count end
  if not cost then return 0 end
  local fair = math.floor(count / slots_for(queue))
  return math.min(fair, math.floor(CHUNK_COST / cost))
end
