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

local function is_item_ref(ref)
  return string.find(ref, '|.*|') ~= nil
end

-- Whether this process may run the handler beside others.
local function can_share(profile, step, role, is_item)
  if profile.threads then return true end
  if step.map and not is_item then return false end
  return step.handlers[role or 'run'].is_async and (step.cost[role or 'run'] or 0) < BLOCKING_COST
end

local function is_cheap(branches)
  if #branches > LOCAL_BRANCHES then return false end
  for _, branch in ipairs(branches) do
    local cost = cost_of(branch.step, branch.role, is_item_ref(branch.ref))
    if not cost or cost > MESSAGE_COST then return false end
  end
  return true
end

-- Records the header messages of a chord. Workers split a header further once they know what it costs.
local function record_headers(turn, lane, branches, headers)
  local refs, shared = {}, true
  for i, branch in ipairs(branches) do
    refs[i] = branch.ref
    shared = shared and branch.step.handlers[branch.role or 'run'].is_async
  end
  local slots = slots_for(string.match(lane, '^[^:]+')) * (shared and 1 or 2)
  local size = math.min(BATCH, math.ceil(#refs / slots))
  for first = 1, #refs, size do headers[#headers + 1] = record_message(lane, refs, first, first + size - 1) end
end

local function keep(turn, lane, ref)
  turn.next[#turn.next + 1] = lane .. ' ' .. ref
end

-- Routes what one settle made ready. `fans_out` is false for items that only top up a running map.
local function route(turn, ready, fans_out)
  local lanes, order = {}, {}
  for _, branch in ipairs(ready) do
    local lane = lane_of(branch.run, branch.step, branch.role)
    if not lanes[lane] then lanes[lane], order[#order + 1] = {}, lane end
    table.insert(lanes[lane], branch)
  end
  local headers = {}
  for _, lane in ipairs(order) do
    local branches = lanes[lane]
    local here = turn.room > 0 and turn.profile.queues[string.match(lane, '^[^:]+')]
    if #ready == 1 and turn.in_chord and branches[1].step.join and not is_item_ref(branches[1].ref)
        and not branches[1].role and not turn.join then
      turn.join = {lane = lane, ref = branches[1].ref}
    elseif here and (#ready == 1 or is_cheap(branches)) then
      for _, branch in ipairs(branches) do keep(turn, lane, branch.ref) end
    elseif #ready > 1 and fans_out then
      record_headers(turn, lane, branches, headers)
    else
      for _, branch in ipairs(branches) do post(lane, branch.ref) end
    end
  end
  if #headers > 0 then
    turn.chords = turn.chords or {}
    table.insert(turn.chords, headers)
  end
end

local function route_fresh(turn, fans_out)
  local ready = fresh
  if #ready == 0 then return end
  fresh = {}
  route(turn, ready, fans_out)
end

-- Held work is a list of "lane ref".
local function release(entries)
  local lanes = {}
  for _, entry in ipairs(entries) do
    local lane, ref = string.match(entry, '^(%S+) (.+)$')
    lanes[lane] = lanes[lane] or {}
    table.insert(lanes[lane], ref)
  end
  for lane, refs in pairs(lanes) do hand_back(lane, refs) end
end

local function release_held(hold)
  local key = P .. 'held:' .. hold
  release(call('LRANGE', key, 0, -1))
  call('DEL', key)
end

-- How many of `count` units a process may hold behind a step of this cost.
local function share_of(count, cost, lane)
  if cost and cost <= MESSAGE_COST then return count end
  if not cost then return 0 end
  local fair = math.floor(count / slots_for(string.match(lane, '^[^:]+')))
  return math.min(fair, math.floor(CHUNK_COST / cost))
end
