-- What differs in format 1, which Onward 0.1.0 wrote, and how each part becomes today's.
--
-- Ready work was a ref in one of three kinds of list: a Celery message's own ("message:ID", indexed by "sent:LANE"),
-- a process's ("held:ID") or a pause's. Sessions were "hold:ID" and "holds:WORKER". One index, "expiry", held the
-- time of each run's deletion, and a submit key expired by itself.
local context = require('context')
local journals = require('journals')
local lists = require('lists')
local maps = require('maps')
local queues = require('queues')
local retention = require('retention')
local rules = require('rules')
local runs = require('runs')
local sessions = require('sessions')
local tallies = require('tallies')
local units = require('units')
local writes = require('writes')

local format_1 = {}
local call = redis.call
local MOST_EFFORT = 1000
local MEMOS_A_CALL, FEW_MEMOS = 100, 4
local SET_ASIDE = 'upgrade:'
local KEPT_KEYS_MS = 30 * Const.DAY_MS

-- An item that its map had handed out kept its waiting state, and its ref ended in the number of the map's pass.
local function hand_out(ref, pass)
  local item = units.find(ref)
  if not item then return end
  local state = item.state
  local waits = state.phase == Phase.STAGED or not (state.phase or state.status)
  if waits and pass == tallies.get(item.run, item.step).sweep and not rules.is_unwanted(item) then
    units.edit(item).phase = Phase.READY
    units.save(item)
  end
end

local function requeue(lane, ref)
  local item_ref, pass = string.match(ref, '^([^|]+|[^|]+|%d+)|(%d+)$')
  if item_ref then hand_out(item_ref, tonumber(pass)) end
  queues.push(lane, item_ref or string.match(ref, '^([^|]+|)|') or ref)  -- several first steps were "run||lane"
end

-- Each of these converts the start of one key, and gives true once nothing is left of it.
local drain = {}

function drain.held(key)
  local list = lists.open(key)
  while context.effort < MOST_EFFORT and lists.peek(list) do requeue(string.match(lists.pop(list), '^(%S+) (.+)$')) end
  return not lists.peek(list)
end

drain.paused = drain.held  -- a worker sets aside again whatever is still paused

local function sent_first(a, b)
  return tonumber(string.match(a, '%d+$')) < tonumber(string.match(b, '%d+$'))
end

function drain.sent(key, lane)
  local after = '-inf'
  while true do
    local time = call('ZRANGE', key, after, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
    if not time then return true end
    local ids = call('ZRANGE', key, time, time, 'BYSCORE')
    table.sort(ids, sent_first)
    for _, id in ipairs(ids) do
      if context.effort >= MOST_EFFORT then return false end
      local message = context.prefix .. 'message:' .. id
      local refs = call('LRANGE', message, 0, -1)
      for _, ref in ipairs(refs) do requeue(lane, ref) end
      writes.command('DEL', message)
      writes.sorted_set(key)[id], context.effort = false, context.effort + #refs + 1
    end
    after = '(' .. time
  end
end

-- One of kombu's lists, set aside. Ordinary Celery tasks return in their order, ahead of any that were sent since.
function drain.upgrade(key, name)
  local aside, list = lists.open(key), lists.open(context.prefix .. name)
  while context.effort < MOST_EFFORT and lists.peek(aside) do
    local message = lists.pop(aside)
    local task = string.match(message, '"task": ?"(onward%.%l+)"')
    if task ~= 'onward.work' and task ~= 'onward.join' then lists.push(list, message) end
    context.effort = context.effort + #message / 4096
  end
  return not lists.peek(aside)
end

-- The retention may have changed since a run ended, but its end was not before it got its status.
function drain.expiry(key)
  local config, found = context.config, call('ZRANGE', key, 0, MOST_EFFORT / 2, 'WITHSCORES')
  for i = 1, #found, 2 do
    local run = runs.load(found[i])
    if run and run.was_expiring then
      local index, is_completed = retention.index_for(run.head.status)
      local ended = found[i + 1] - (is_completed and config.keep_completed or config.keep_other)
      index[run.id] = math.max(math.min(ended, context.now), run.head.updated or run.head.created)
    end
    writes.sorted_set(key)[found[i]] = false
  end
  return not found[1]
end

-- A step that waited kept one memo, which is a valid first entry of its journal. Its `children` could name a Celery
-- task too, and stayed until it ended.
function drain.run(key)
  local run, memos = {key = string.match(key, '^(.+):memos$')}, call('HRANDFIELD', key, MEMOS_A_CALL, 'WITHVALUES')
  for i = 1, #memos, 2 do
    local ref = memos[i]
    local owner = {run = run, ref = ref, state = {session_id = '', attempt_number = 0}}
    journals.write(owner, {after = 0, changes = {memos[i + 1]}})
    writes.hash(key)[ref] = false
    local unit = units.find(ref)
    local state = unit and unit.state
    if state and state.children then
      state.delegated, state.children = true, state.phase == Phase.PARKED and state.children or nil
      if unit.item then tallies.count(unit, -1) end  -- not `units.edit`, which would cancel its timer
      units.save(unit)
    end
  end
  return #memos < 2 * MEMOS_A_CALL
end

local function parse(key)
  return string.match(key, '^(%l+):(.+)$', #context.prefix + 1)
end

function format_1.drain(key)
  local kind, name = parse(key)
  return drain[kind](key, name)
end

-- Converts a key that takes one step. One that takes more is added to `to_drain`, with the oldest work first.
function format_1.sort_key(key, to_drain)
  local kind, name = parse(key)
  if kind == 'held' or kind == 'paused' then
    call('LPUSH', to_drain, key)
  elseif kind == 'run' and string.find(name, '^[^:]+:memos$') then
    if call('HLEN', key) > FEW_MEMOS then call('RPUSH', to_drain, key) else drain.run(key) end
  elseif kind == 'sent' then
    call('RPUSH', to_drain, key)
  elseif key == context.prefix .. 'expiry' and call('EXISTS', key) == 1 then
    call('RENAME', key, key .. ':old')
    call('RPUSH', to_drain, key .. ':old')
  elseif kind == 'key' and call('PEXPIRETIME', key) > 0 then
    call('ZADD', context.prefix .. Key.EXPIRY_KEYS, call('PEXPIRETIME', key) - KEPT_KEYS_MS, name)
    call('PERSIST', key)
  elseif kind == 'queue' and call('TYPE', key).ok == 'list' then
    local aside = context.prefix .. SET_ASIDE .. 'queue:' .. name
    if call('RENAMENX', key, aside) == 1 then call('LPUSH', to_drain, aside) end
  elseif kind == 'hold' and call('EXISTS', key) == 1 then
    call('HSET', key, 'sequence', call('HGET', key, 'seq') or -1)
    call('HDEL', key, 'seq')
    call('RENAME', key, sessions.key(name))
  elseif kind == 'holds' and call('EXISTS', key) == 1 then
    call('ZADD', context.prefix .. Key.LEASES, 0, name)  -- so its attempts are recovered like any lost worker's
    call('RENAME', key, sessions.of_worker_key(name))
  end
end

-- In format 1 every map that follows another began when that one opened. Now some wait for its end, so one that
-- has not opened yet counts it among its inputs again.
local function await_end(follower)
  local state = follower.state
  if state.listed or rules.is_closed(state) then return end
  units.edit(follower).waiting = (state.waiting or 0) + 1
  state.status, state.phase, state.session_id, state.attempt_number, state.due = nil, nil, nil, nil, nil
  units.save(follower)
end

local function convert_map(map)
  local run, state = map.run, map.state
  tallies.edit(run, map.step).sweep = nil
  if state.phase ~= Phase.OPEN then return end
  if not run.head.barrier and not state.role and not rules.is_closed(state) then
    if map.step.upstream then
      state.streaming = true
      units.save(map)
    end
    for _, edge in ipairs(map.step.next) do
      if edge.follows and not edge.streams then await_end(units.of_step(run, run.plan.steps[edge.step])) end
    end
  end
  maps.enqueue(map)
end

-- Gives a run that is under way what format 1 did not keep. A second time changes nothing.
function format_1.convert_run(key)
  local id = string.match(key, '^run:([^:]+)$', #context.prefix + 1)
  local run = id and runs.load(id)
  if not run or run.head.settled or run.head.status == RunStatus.PENDING then return end
  for _, step in pairs(run.plan.steps) do
    local unit, tally = units.of_step(run, step), step.map and tallies.get(run, step) or {}
    if unit.state.status == Status.COMPENSATING or unit.state.version or tally.repairing or tally.repaired then
      run.head.provisional, run.changed = true, true
    end
    if tally.sweep then convert_map(unit) end
  end
  context.effort = context.effort + run.plan.size
end

return format_1
