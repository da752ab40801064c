-- The test kit's clock: Redis's, moved forward by what the kit has skipped.
local function clock(prefix)
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000) + (redis.call('GET', prefix .. 'skipped') or 0)
end
