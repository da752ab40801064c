-- Recording what INFO says of evictions and memory.
local context = require('context')
local evictions = require('evictions')

local watching = {}
local call = redis.call
local MOST_SAMPLES = 360

local function compare_count(seen)
  local config = context.prefix .. Key.CONFIG
  local server, count = string.match(call('HGET', config, 'evicted_keys') or '', '^(%S*) (%d+)$')
  if server == seen.server and seen.evicted_keys > tonumber(count) then evictions.note() end
  if seen.keeps then call('HSET', config, 'evicted_keys', string.format('%s %d', seen.server, seen.evicted_keys)) end
end

local function keep_sample(used)
  local key = context.prefix .. Key.MEMORY
  local last = tonumber(string.match(call('LINDEX', key, -1) or '0', '^%d+'))
  if math.abs(context.now - last) < 0.9 * Const.WATCH_MS then return end  -- another worker has just sent one
  call('RPUSH', key, string.format('%d %d', context.now, used))
  call('LTRIM', key, -MOST_SAMPLES, -1)
end

-- `seen` is {server (its run id), evicted_keys, may_evict, used (bytes, to keep as a sample), keeps (whether to go on
-- watching), resumes (whether to forget an eviction)}. Gives whether an eviction was noticed.
function watching.take(seen)
  if seen.resumes then evictions.forget() end
  if seen.keeps and seen.may_evict then evictions.plant() else evictions.look() end
  if seen.evicted_keys then compare_count(seen) end
  if seen.used then keep_sample(seen.used) end
  return call('HEXISTS', context.prefix .. Key.CONFIG, 'evicted_at') == 1
end

return watching
