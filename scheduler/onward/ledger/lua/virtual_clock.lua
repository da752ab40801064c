-- The test kit's clock, in milliseconds. It stands still until the kit moves it.
return function(prefix)
  return tonumber(redis.call('GET', prefix .. Key.VIRTUAL_TIME))
end
