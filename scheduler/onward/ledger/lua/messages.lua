-- Celery messages. A message holds only its id, under which the ledger keeps the refs that it carries.
--
-- A lane is a queue at one priority, written "queue:priority", and is one of kombu's lists.

local RIDE_MS = 100  -- how long new work may join an unclaimed message; a lost one then holds up little
local KOMBU_PRIORITY = {high = 0, normal = 3, low = 6}
local message_count = 0

local function lane_of(run, step, role)
  return queue_of(step, role) .. ':' .. (run.head.priority or 'normal')
end

local function lane_of_message(id)
  return string.match(id, '^([^:]+:%l+):')
end

local function kombu_list(lane)
  local queue, priority = string.match(lane, '^(.+):(%l+)$')
  local level = KOMBU_PRIORITY[priority]
  queue = P .. 'queue:' .. queue
  return level == 0 and queue or queue .. '\006\022' .. level, queue, level
end

local function unique()
  message_count = message_count + 1
  return string.format('%d-%d', NOW, message_count)
end

-- Stamps keep the order of the list, so a message at the front gets one below all the others.
local function stamp(lane, id, front)
  local sent = P .. 'sent:' .. lane
  local oldest = front and call('ZRANGE', sent, 0, 0, 'WITHSCORES')[2]
  call('ZADD', sent, oldest and oldest - 1 or NOW, id)
  call('SADD', P .. 'lanes', lane)
end

-- Celery's protocol 2, as kombu's Redis transport stores it. The body is base64 of [[], {}, {}].
local function push(lane, id, front)
  local list, queue, level = kombu_list(lane)
  stamp(lane, id, front)
  call(front and 'RPUSH' or 'LPUSH', list,
    '{"body":"W1tdLCB7fSwge31d","content-encoding":"utf-8","content-type":"application/json",' ..
    '"headers":{"lang":"py","task":"onward.work","id":"' .. id .. '"},' ..
    '"properties":{"body_encoding":"base64","priority":' .. level .. ',"delivery_tag":"' .. unique() ..
    '","delivery_info":{"exchange":"","routing_key":"' .. queue .. '"}}}')
end

local function fill_message(lane, refs, first, last)
  local id = lane .. ':' .. unique()
  call('RPUSH', P .. 'message:' .. id, slice(refs, first, last))
  return id
end

-- Records a message that the caller will publish through Celery. If it never does, the sweep will.
local function record_message(lane, refs, first, last)
  local id = fill_message(lane, refs, first, last)
  stamp(lane, id)
  return id
end

local function post(lane, ref)
  outbox = outbox or {}
  local refs = outbox[lane]
  if refs then refs[#refs + 1] = ref else outbox[lane] = {ref} end
end

local function role_at(at)
  return at.unit and at.unit.role or at.role
end

local function enqueue(at)
  post(lane_of(at.run, at.step, role_at(at)), at.ref)
end

-- New work rides along in the lane's latest message while no worker has claimed it.
local function send_outbox()
  for lane, refs in pairs(outbox) do
    local open, first = app.open[lane], 1
    if open and NOW - open.at < RIDE_MS and open.size < BATCH then
      local room = BATCH - open.size
      open.size = call('RPUSHX', open.key, slice(refs, 1, room))
      if open.size > 0 then first = room + 1 end
    end
    for start = first, #refs, BATCH do
      local id = fill_message(lane, refs, start, start + BATCH - 1)
      push(lane, id)
      app.open[lane] = {key = P .. 'message:' .. id, at = NOW, size = math.min(BATCH, #refs - start + 1)}
    end
  end
  outbox = nil
end

-- Puts held work back at the front, in two messages, so that two idle workers can share it.
local function hand_back(lane, refs)
  local size = math.min(BATCH, math.ceil(#refs / 2))
  for start = math.floor((#refs - 1) / size) * size + 1, 1, -size do
    push(lane, fill_message(lane, refs, start, start + size - 1), true)
  end
end

-- Takes a message's refs. A message that was claimed before has none.
local function take_message(id)
  local lane = lane_of_message(id)
  if not lane then return {} end
  local key = P .. 'message:' .. id
  local refs = call('LRANGE', key, 0, -1)
  call('DEL', key)
  call('ZREM', P .. 'sent:' .. lane, id)
  return refs, lane
end

-- How many processes serve a queue.
local function slots_for(queue)
  local known = app.slots[queue]
  if not known or NOW - known.at > 500 then
    known = {at = NOW, count = 0}
    for _, stored in ipairs(call('HVALS', P .. 'workers')) do
      local worker = cjson.decode(stored)
      for _, served in ipairs(worker.queues) do
        if served == queue then known.count = known.count + worker.processes end
      end
    end
    app.slots[queue] = known
  end
  return math.max(known.count, 1)
end
