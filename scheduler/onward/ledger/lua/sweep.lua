-- The sweep: everything that is due, in bounded batches.
local audit = require('audit')
local breakers = require('breakers')
local context = require('context')
local finish = require('finish')
local graph = require('graph')
local limits = require('limits')
local lists = require('lists')
local messages = require('messages')
local moves = require('moves')
local queues = require('queues')
local retention = require('retention')
local runs = require('runs')
local schedules = require('schedules')
local timers = require('timers')
local units = require('units')
local waits = require('waits')
local writes = require('writes')

local sweep = {}
local call = redis.call
local MOST_DUE = 400
local MOST_EFFORT = 1000
local PAGE = 256
local DECISION_LEASE_MS = 3000
local AFTER_ERROR_MS, AFTER_LOCK_MS = 1000, 5
local DELIVERY_MS = 1000  -- a body that left its list so long ago, and was not claimed, is lost

local on_timer = {tick = schedules.on_timer, breaker = breakers.on_timer}

function on_timer.unit(ref)
  local unit = units.find(ref)
  if unit and unit.state.phase == Phase.DELAYED then moves.make_ready(unit) else waits.notify(unit) end
end

function on_timer.start(id)
  local run = runs.load(id)
  if run then graph.start_run(run) end
end

function on_timer.resume(scope)
  context.read_config()  -- another release's library may have lifted the pause, and left this cache as it was
  if context.config.paused and context.config.paused[scope] then return end
  local paused = lists.open(context.prefix .. Key.PAUSED .. scope)
  for _ = 1, 4 * PAGE do
    if not lists.peek(paused) then return end
    queues.push(string.match(lists.pop(paused), '^(%S+) (.+)$'))
  end
  timers.set('resume|' .. scope, context.now)
end

-- Cancels the children of a halted step, a page at a time.
function on_timer.cancel(where)
  local id, name, offset = string.match(where, '^(.+)|(.+)|(%d+)$')
  local parent = units.find(id .. '|' .. name)
  if not parent or not parent.state.halted then return end  -- after a replay the children are wanted again
  local children = call('LRANGE', parent.run.key .. RunKey.CHILDREN .. name, offset, offset + PAGE - 1)
  for _, child_id in ipairs(children) do
    local child = runs.load(child_id)
    if child and not child.head.settled and not child.head.cancelled then runs.cancel(child) end
  end
  if #children == PAGE then timers.set('cancel|' .. id .. '|' .. name .. '|' .. offset + PAGE, context.now) end
end

-- Lets go of the children of a step that was deleted.
function on_timer.orphan(where)
  local id, name = string.match(where, '^(.+)|(.+)$')
  local children = lists.open(context.prefix .. Key.RUN .. id .. RunKey.CHILDREN .. name)
  for _ = 1, PAGE do
    if not lists.peek(children) then return end
    local child = runs.load(lists.pop(children))
    if child then child.head.parent, child.orphaned, child.changed = nil, true, true end
  end
  timers.set('orphan|' .. where, context.now)
end

local function fire(timer)
  local kind, subject = string.match(timer, '^(%l+)|(.+)$')
  on_timer[kind](subject)
end

-- Runs `change` and writes what it did. Gives nil, or the text of the error, in which case nothing is lost.
local function protected(change, ...)
  context.discard()
  local ok, problem = pcall(function(...)
    change(...)
    finish.write()
  end, ...)
  return not ok and tostring(type(problem) == 'table' and problem.err or problem) or nil
end

local function handle_members(key, handle, members)
  for _, member in ipairs(members) do
    if context.effort > MOST_EFFORT then break end
    writes.sorted_set(key)[member] = false
    handle(member)
  end
end

-- If a batch fails, its members are handled one by one, so that one which keeps failing holds up no other.
-- `due` is the score that stands for the present.
local function handle_due(key, handle, members, errors, due)
  if not members[1] or not protected(handle_members, key, handle, members) then return end
  for _, member in ipairs(members) do
    local problem = protected(handle_members, key, handle, {member})
    local is_locked = problem and string.find(problem, Reply.LOCKED, 1, true)
    if problem then call('ZADD', key, due + (is_locked and AFTER_LOCK_MS or AFTER_ERROR_MS), member) end
    if problem and not is_locked and #errors < 5 then errors[#errors + 1] = member .. ': ' .. problem end
  end
end

local function due_in(key, due)
  return call('ZRANGE', key, '-inf', due or context.now, 'BYSCORE', 'LIMIT', 0, MOST_DUE)
end

-- Gives up to `room` runs that the caller must decide. They come up again if it never does.
function sweep.run(room, errors)
  local prefix, decide, others = context.prefix, {}, {}
  local key = prefix .. Key.TIMERS
  for _, timer in ipairs(due_in(key)) do
    local id = string.match(timer, '^decide|(.+)$')
    if not id then
      others[#others + 1] = timer
    elseif call('EXISTS', prefix .. Key.RUN .. id) == 0 then
      call('ZREM', key, timer)
    elseif #decide < room then
      call('ZADD', key, context.now + DECISION_LEASE_MS, timer)
      decide[#decide + 1] = id
    end
  end
  handle_due(key, fire, others, errors, context.now)
  handle_due(prefix .. Key.LIMIT_REVIEWS, limits.load, due_in(prefix .. Key.LIMIT_REVIEWS), errors, context.now)
  for _, index in ipairs(retention.indexes()) do
    handle_due(index.key, index.expire, due_in(index.key, index.due), errors, index.due)
  end
  return decide
end

local function resend_bodies(lane, list)
  local before = math.min(messages.delivered_before(lane), context.now - DELIVERY_MS)
  local entries = call('LRANGE', list.key, 0, PAGE - 1)
  for i = #entries, 1, -1 do
    if queues.time_of(entries[i]) < before then messages.send_body(lane, entries[i], true) end
  end
end

-- Replaces messages that were lost, or that wait in a process which cannot act on them.
function sweep.replace_messages(names, errors)
  errors[#errors + 1] = protected(function()
    for _, name in ipairs(names) do
      local lane, _, _, kind = queues.parse(name)
      local list = queues.list(name)  -- the end of the call wakes the lane of every list that was opened
      if kind == ListKind.JOINS then resend_bodies(lane, list) end
    end
  end)
end

-- Gives the refs of the units that the audit has mended.
function sweep.audit(errors)
  local mended = {}
  local problem = protected(audit.go_on, mended)
  if problem and not string.find(problem, Reply.LOCKED, 1, true) then errors[#errors + 1] = 'the audit: ' .. problem end
  return problem and {} or mended
end

-- When something is next due, or nil.
function sweep.next_time()
  local soonest = math.huge
  local function consider(key, due)
    local first = tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
    if first then soonest = math.min(soonest, first - due + context.now) end
  end
  for _, key in ipairs({Key.TIMERS, Key.LIMIT_REVIEWS}) do consider(context.prefix .. key, context.now) end
  for _, index in ipairs(retention.indexes()) do consider(index.key, index.due) end
  return soonest < math.huge and soonest or nil
end

return sweep
