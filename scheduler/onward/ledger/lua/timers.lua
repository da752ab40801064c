-- Timers: members of one sorted set, each written "kind|subject". The sweep fires them.
local context = require('context')
local writes = require('writes')

local timers = {}

-- Asks the workers for a heartbeat at `time`. Their regular one is early enough for anything that is further off.
function timers.notify_workers(time)
  if time < (context.notify_at or context.now + 2 * Const.HEARTBEAT_MS) then context.notify_at = time end
end

function timers.set(timer, time)
  writes.sorted_set(context.prefix .. Key.TIMERS)[timer] = time
  timers.notify_workers(time)
end

-- Sets a timer, unless it is set to an earlier time.
function timers.set_no_later(timer, time)
  local key = context.prefix .. Key.TIMERS
  local earlier = writes.sorted_set(key)[timer]
  if earlier == nil then earlier = tonumber(redis.call('ZSCORE', key, timer)) end
  if not earlier or time < earlier then timers.set(timer, time) end
end

function timers.cancel(timer)
  writes.sorted_set(context.prefix .. Key.TIMERS)[timer] = false
end

-- Each heartbeat's reply names the next timer, so one notice covers every later one.
function timers.send_notice()
  local time, app, now = context.notify_at, context.app, context.now
  local announced = app.announced_time or 0
  if announced > now and announced <= time then return end
  app.announced_time = time
  redis.call('PUBLISH', context.prefix .. Key.WORKER_CHANNEL .. app.database, math.max(time - now, 0))
end

return timers
