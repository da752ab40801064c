-- configure: changes what all workers go by: policy, pauses and retention.
--
-- In:  the revision that the change was made on ("*" for any), the new revision, {set, unset, resumed, history}.
-- Out: 1, or 0 if another change came first.
transition('configure', function(args)
  local key, change = P .. 'config', unpack_record(args[4])
  local revision = call('HGET', key, 'revision') or ''
  if revision == args[3] then return 1 end
  if args[2] ~= '*' and revision ~= args[2] then return 0 end
  call('HSET', key, 'revision', args[3])
  for field, value in pairs(change.set or {}) do call('HSET', key, field, value) end
  for _, field in ipairs(change.unset or {}) do call('HDEL', key, field) end
  if change.resumed then call('ZADD', P .. 'due', NOW, 'resume|' .. change.resumed) end
  if change.history then
    call('LPUSH', P .. 'config:history', NOW .. ' ' .. change.history)
    call('LTRIM', P .. 'config:history', 0, 999)
    -- A limit may have been raised, so everything that waits for one is looked at again.
    call('ZUNIONSTORE', P .. 'limits', 1, P .. 'limits', 'WEIGHTS', 0)
  end
  read_config()
  return 1
end)
