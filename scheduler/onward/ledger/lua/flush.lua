-- The end of every transition: indexes, retention and notices follow from how each run's head changed.

local KEY_MS = 30 * DAY
local DECISION_GRACE_MS = 1000  -- a worker decides at once; the sweep steps in only if it died

local function index_key(plan, status)
  local key = plan[status]
  if not key then
    key = P .. 'runs:' .. plan.name .. ':' .. status
    plan[status] = key
  end
  return key
end

local function submit_key(plan, key)
  return P .. 'key:' .. plan.name .. ':' .. key
end

local function wake_parent(run)
  local at = locate(run.head.parent)
  if not at or at.unit.phase ~= 'parked' or not at.unit.children then return end
  local asks = children_ask(at.unit)
  if asks ~= at.unit.asks then
    lift(at)
    at.unit.asks = asks
    save(at)
    watch(at.run)
  end
  if children_settled(at.unit) then make_ready(at) end
end

local function write_settlement(run)
  local head, plan = run.head, run.plan
  if head.settled then
    if head.start_at then call('ZREM', P .. 'due', 'start|' .. run.id) end
    if head.deadline or plan.deadlines then call('ZREM', P .. 'due', 'decide|' .. run.id) end
    if head.key then call('PEXPIRE', submit_key(plan, head.key), KEY_MS) end
    if not plan.drill then count_stat('runs|' .. plan.name .. '|' .. head.status, 1) end
  elseif head.key then
    call('PERSIST', submit_key(plan, head.key))
  end
end

local function write_retention(run)
  local head = run.head
  local expiring = head.settled and not head.letters and not head.parent
  if expiring and not run.was_expiring then
    local completed = string.sub(head.status, 1, 9) == 'COMPLETED'
    local keep = completed and app.config.keep_completed or app.config.keep_other
    call('ZADD', P .. 'expiry', as_text(run.orphaned and NOW or NOW + keep), run.id)
  elseif run.was_expiring and not expiring then
    call('ZREM', P .. 'expiry', run.id)
  end
end

local function write_head(run, deciding)
  local head = run.head
  local moved = head.status ~= run.was_status
  if moved and not run.plan.drill then
    if run.was_status then call('ZREM', index_key(run.plan, run.was_status), run.id) end
    call('ZADD', index_key(run.plan, head.status), as_text(NOW), run.id)
  end
  if moved and run.was_status then head.updated = NOW end
  if head.settled ~= run.was_settled then write_settlement(run) end
  if head.settled or run.was_settled then write_retention(run) end
  if head.watchers and (head.ended ~= run.was_ended or head.settled ~= run.was_settled) then
    for _, watcher in ipairs(head.watchers) do call('PUBLISH', P .. 'ended:' .. watcher, run.id) end
    head.watchers = nil
  end
  if run.undecided then wake_at(run, deciding and NOW + DECISION_GRACE_MS or NOW) end
  if run.wake and not head.settled then call('ZADD', P .. 'due', 'LT', run.wake, 'decide|' .. run.id) end
  head.revision = (head.revision or 0) + 1
  run.packed_head = pack(head)
  run.writes.head = run.packed_head
end

local function wake_parents()
  local i = 0
  while i < #run_list do  -- it grows as parents are loaded
    i = i + 1
    local run = run_list[i]
    local head = run.head
    if head.parent and not run.told_parent then
      local newly_settled = head.settled and not run.was_settled
      if newly_settled or (head.status == 'WAITING') ~= (run.was_status == 'WAITING') then
        run.told_parent = newly_settled
        wake_parent(run)
      end
    end
  end
end

local fields = {}

local function write_fields(run)
  local size, writes = 0, run.writes
  for field, record in next, writes do
    if type(record) == 'table' then
      record = next(record) and pack(record) or '\128'  -- an empty table would be packed as an array
      writes[field] = record
    end
    fields[size + 1], fields[size + 2], size = field, record, size + 2
  end
  for first = 1, size, 2000 do
    call('HSET', run.key, unpack(fields, first, size < first + 2000 and size or first + 1999))
  end
  for i = 2, size, 2 do fields[i] = false end
end

-- Gives the ids of the runs that need a decision, if the caller is `deciding` them itself.
local function flush(deciding)
  wake_parents()
  local undecided
  for i = 1, #run_list do
    local run = run_list[i]
    if run.revised then write_head(run, deciding) end
    write_fields(run)
    if run.undecided and deciding then
      undecided = undecided or {}
      undecided[#undecided + 1] = run.id
    end
  end
  if outbox then send_outbox() end
  return undecided
end

-- Registers a transition. Only those that take new work from outside are refused when Redis is full.
local function transition(name, callback, refused_when_full)
  redis.register_function{
    function_name = LIBRARY .. '_' .. name,
    flags = refused_when_full and {} or {'allow-oom'},
    callback = function(_, args)
      fresh = nil
      begin(args[1])
      return callback(args)
    end,
  }
end
