-- The test kit's clock, in milliseconds. It stands still until the kit moves it.
local function clock(prefix)
  return tonumber(redis.call('GET', prefix .. 'now'))
end
