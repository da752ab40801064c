-- Counters for metrics, and the measured cost of each handler.
local context = require('context')

local stats = {}
local TIME_BUCKETS_MS = Const.TIME_BUCKETS_MS

function stats.count(counter, amount)
  local counts = context.counts
  counts[counter] = (counts[counter] or 0) + amount
end

-- `cost` is in microseconds: a sync handler's run time, or the time that an async one kept its loop busy.
--
-- One slow call raises the recent cost at once. It takes several in a row to change the usual cost, since a busy
-- machine makes any call slow now and then.
function stats.note_cost(step, role, cost)
  local recent, usual = step.recent_cost[role], step.usual_cost[role] or cost
  step.recent_cost[role] = recent and recent > cost and (recent + cost) / 2 or cost
  local ceiling = 3 * usual + 10
  step.usual_cost[role] = cost < usual and (usual + 3 * cost) / 4 or cost < ceiling and cost or ceiling
end

function stats.count_attempt(step, role, outcome, took)
  local bucket = 1
  while TIME_BUCKETS_MS[bucket] and took > TIME_BUCKETS_MS[bucket] do bucket = bucket + 1 end
  local is_usual = role == Role.RUN and outcome == 'success'
  local counter = is_usual and step.success_counters[bucket]
    or 'attempts|' .. step.path .. '|' .. role .. '|' .. outcome .. '|' .. bucket
  if is_usual then step.success_counters[bucket] = counter end
  stats.count(counter, 1)
  stats.count('ms|' .. step.path, took)
end

-- A call's counts wait in memory for the next heartbeat, so that a step pays no write for them.
function stats.keep()
  local kept = context.app.counts
  for counter, amount in next, context.counts do kept[counter] = (kept[counter] or 0) + amount end
end

function stats.store()
  local kept = context.app.counts
  context.app.counts = {}
  for counter, amount in next, kept do redis.call('HINCRBYFLOAT', context.prefix .. Key.STATS, counter, amount) end
end

return stats
