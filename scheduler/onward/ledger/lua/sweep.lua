-- The sweep: everything that is due, in bounded batches.

local SWEEP_BATCH = 400
local DECISION_LEASE_MS = 3000
local VANISHED_MS = 5000

local on_due = {}

function on_due.unit(ref)
  local at = locate(ref)
  if at and at.unit.phase == 'delayed' then make_ready(at) end
end

function on_due.start(id)
  local run = load_run(id)
  if run then start_run(run) end
end

function on_due.resume(scope)
  read_config()  -- another release's library may have lifted the pause, and left this cache as it was
  if app.config.paused and app.config.paused[scope] then return end
  local entries = call('LPOP', P .. 'paused:' .. scope, 4 * BATCH)
  for _, entry in ipairs(entries or {}) do post(string.match(entry, '^(%S+) (.+)$')) end
  if entries then call('ZADD', P .. 'due', NOW, 'resume|' .. scope) end
end

function on_due.cancel(where)
  local id, name, offset = string.match(where, '^(.+)|(.+)|(%d+)$')
  local parent = load_run(id, name)
  local step = parent and parent.plan.steps[name]
  -- After a replay the children are wanted again.
  if not step or not step_unit(parent, step).halted then return end
  local children = call('LRANGE', parent.key .. ':children:' .. name, offset, offset + BATCH - 1)
  for _, child_id in ipairs(children) do
    local child = load_run(child_id)
    if child and not child.head.settled and not child.head.cancelled then cancel_run(child) end
  end
  if #children == BATCH then call('ZADD', P .. 'due', NOW, 'cancel|' .. id .. '|' .. name .. '|' .. offset + BATCH) end
end

function on_due.orphan(where)
  local id, name = string.match(where, '^(.+)|(.+)$')
  local children = call('LPOP', P .. 'run:' .. id .. ':children:' .. name, BATCH)
  for _, child_id in ipairs(children or {}) do
    local child = load_run(child_id)
    if child then child.head.parent, child.orphaned, child.revised = nil, true, true end
  end
  if children then call('ZADD', P .. 'due', NOW, 'orphan|' .. where) end
end

local function due_in(key, limit)
  return call('ZRANGE', P .. key, '-inf', NOW, 'BYSCORE', 'LIMIT', 0, limit)
end

-- Gives the runs that the caller must decide. They come up again if it never does.
local function sweep_due(room)
  local decide, heavy = {}, 0
  for _, member in ipairs(due_in('due', SWEEP_BATCH)) do
    local kind, subject = string.match(member, '^(%l+)|(.+)$')
    if kind ~= 'decide' then
      call('ZREM', P .. 'due', member)
      on_due[kind](subject)
      heavy = heavy + ((kind == 'unit' or kind == 'start') and 0 or 1)
      if heavy >= 4 then break end
    elseif call('EXISTS', P .. 'run:' .. subject) == 0 then
      call('ZREM', P .. 'due', member)
    elseif #decide < room then
      call('ZADD', P .. 'due', NOW + DECISION_LEASE_MS, member)
      decide[#decide + 1] = subject
    end
  end
  return decide
end

local function sweep_limits()
  for _, name in ipairs(due_in('limits', SWEEP_BATCH / 4)) do
    local probing = call('ZSCORE', P .. 'limits', name) == '0'
    local limit, key = load_limit(name)
    pump(name, limit, key, probing)
    if #run_list > SWEEP_BATCH then return end
  end
end

local function sweep_expired()
  for _, id in ipairs(due_in('expiry', SWEEP_BATCH / 2)) do
    call('ZREM', P .. 'expiry', id)
    local run = load_run(id)
    if run and run.was_expiring and not run.revised then
      for _, name in ipairs(run.plan.keyed_steps) do drop_step_keys(run, name, run.plan.steps[name]) end
      call('ZREM', index_key(run.plan, run.head.status), id)
      call('UNLINK', run.key, run.key .. ':history', run.key .. ':memos', run.key .. ':disputes',
        run.key .. ':rulings')
      runs[id] = false
    end
  end
end

-- A message has left its list once the list is empty or its oldest message is newer. If it then stays
-- unclaimed, it has vanished. Age alone says nothing: that may be an honest backlog.
local function find_vanished(lane)
  local sent = P .. 'sent:' .. lane
  local oldest_id, oldest = oldest_message((kombu_list(lane)))
  local oldest_stamp = oldest_id and call('ZSCORE', sent, oldest_id)
  if oldest and not oldest_stamp then return end
  local left = call('ZRANGE', sent, '-inf', oldest and '(' .. oldest_stamp or '+inf', 'BYSCORE', 'LIMIT', 0, 2000)
  for _, id in ipairs(left) do call('ZADD', P .. 'missing', 'NX', NOW + VANISHED_MS, id) end
  if not oldest and #left == 0 then call('SREM', P .. 'lanes', lane) end
end

local function resend_vanished()
  for _, id in ipairs(due_in('missing', SWEEP_BATCH)) do
    call('ZREM', P .. 'missing', id)
    local lane = lane_of_message(id)
    if call('EXISTS', P .. 'message:' .. id) == 1 then
      push(lane, id, true)
    else
      call('ZREM', P .. 'sent:' .. lane, id)
    end
  end
end

local function write_stats()
  for field, amount in pairs(app.stats) do call('HINCRBYFLOAT', P .. 'stats', field, amount) end
  app.stats = {}
end

-- The holds of workers whose lease has run out.
local function sweep_leases()
  local dead, expired = {}, due_in('leases', SWEEP_BATCH / 2)
  if #expired == 0 or NOW < (tonumber(call('HGET', P .. 'config', 'forgiven')) or 0) then return dead end
  for _, worker in ipairs(expired) do
    call('HDEL', P .. 'workers', worker)
    local holds = call('SRANDMEMBER', P .. 'holds:' .. worker, 50)
    if #holds == 0 then call('ZREM', P .. 'leases', worker) end
    for _, hold in ipairs(holds) do dead[#dead + 1] = {worker, hold} end
    if #dead >= SWEEP_BATCH / 2 then break end
  end
  return dead
end

local function next_due()
  local soonest = math.huge
  for _, key in ipairs({'due', 'limits', 'expiry', 'missing'}) do
    soonest = math.min(soonest, tonumber(call('ZRANGE', P .. key, 0, 0, 'WITHSCORES')[2]) or soonest)
  end
  return soonest < math.huge and soonest or nil
end
