-- Schedules. A tick is a timer, so exactly one worker's sweep fires it.
--
-- The next tick of an interval is worked out here. That of a cron line needs a calendar, so such a schedule is
-- "unarmed" from one tick until a worker's Python has worked out the next.
local context = require('context')
local creating = require('creating')
local plans = require('plans')
local runs = require('runs')
local timers = require('timers')
local writes = require('writes')

local schedules = {}
local MISSED_MS = 30000

function schedules.load(name)
  local packed = writes.read(context.prefix .. Key.SCHEDULES, name)
  return packed and cmsgpack.unpack(packed)
end

function schedules.store(schedule)
  local name = schedule.spec.name
  writes.hash(context.prefix .. Key.SCHEDULES)[name] = schedule
  writes.command(schedule.after and 'SADD' or 'SREM', context.prefix .. Key.UNARMED_SCHEDULES, name)
  if schedule.next then timers.set('tick|' .. name, schedule.next) else timers.cancel('tick|' .. name) end
end

function schedules.is_paused(name)
  return redis.call('SISMEMBER', context.prefix .. Key.PAUSED_SCHEDULES, name) == 1
end

-- Makes the first tick after this moment the next one.
function schedules.restart(schedule, paused)
  local every, now = schedule.spec.every, context.now
  schedule.next, schedule.after = nil, nil
  if paused then return end
  if every then schedule.next = (math.floor(now / every) + 1) * every else schedule.after = now end
end

-- Workers that alone have a flow may only be restarting, so its schedule is put aside with its next tick.
local function remove(name, flows)
  local schedule = schedules.load(name)
  if not flows[string.match(schedule.spec.target, '^[^.]*')] then
    writes.command('SET', context.prefix .. Key.DORMANT_SCHEDULE .. name, cmsgpack.pack(schedule), 'PX', Const.DAY_MS)
  end
  schedules.store({spec = {name = name}})
  writes.hash(context.prefix .. Key.SCHEDULES)[name] = false
end

local function revive(name)
  local key = context.prefix .. Key.DORMANT_SCHEDULE .. name
  local packed = redis.call('GET', key)
  if packed then writes.command('DEL', key) end
  return packed and cmsgpack.unpack(packed)
end

-- Makes these the app's schedules, and gives the names of those that it removed. One whose timing is unchanged keeps
-- its next tick. `flows` are those that live workers have.
function schedules.deploy(specs, flows)
  local wanted, removed = {}, {}
  for _, spec in ipairs(specs) do
    local schedule = schedules.load(spec.name) or revive(spec.name) or {spec = {}}
    local was = schedule.spec
    wanted[spec.name], schedule.spec = true, spec
    if was.every ~= spec.every or was.cron ~= spec.cron or was.zone ~= spec.zone then
      schedules.restart(schedule, schedules.is_paused(spec.name))
    end
    schedules.store(schedule)
  end
  for _, name in ipairs(redis.call('HKEYS', context.prefix .. Key.SCHEDULES)) do
    if not wanted[name] then
      remove(name, flows)
      removed[#removed + 1] = name
    end
  end
  return removed
end

-- `occasion` names the tick or the trigger. Ids sort by time, as a submitter's do.
function schedules.launch(schedule, occasion)
  local spec = schedule.spec
  local key = 'schedule:' .. spec.name .. ':' .. occasion
  local unique = string.sub(redis.sha1hex(context.prefix .. key), 1, 13)
  schedule.run = string.format('%011x', context.now / 1.048576) .. unique
  schedule.last, schedule.fired = context.now, (schedule.fired or 0) + 1
  creating.create_run(schedule.run, plans.get(spec.plan), spec.plan, spec.input, {key = key, priority = spec.priority})
end

local function is_under_way(schedule)
  local run = schedule.run and runs.load(schedule.run)
  return run and not run.head.settled
end

function schedules.on_timer(name)
  local schedule = schedules.load(name)
  if not schedule or not schedule.next then return end
  local spec = schedule.spec
  local is_missed = spec.skip_missed and context.now - schedule.next > MISSED_MS
  if is_missed or (not spec.overlap and is_under_way(schedule)) then
    schedule.skipped = (schedule.skipped or 0) + 1
  else
    schedules.launch(schedule, string.format('%d', schedule.next))
  end
  schedules.restart(schedule, false)
  schedules.store(schedule)
end

return schedules
