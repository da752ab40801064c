-- stage: stores some of a map's items before it opens. Until then nothing runs them, so a second try is safe.
--
-- In:  the map's ref, hold and serial; "1" to empty its list of waiting items first; the indexes to add to
--      that list; a count of raw fields and values to store; then for each changed item: index, unit ("" to
--      drop it), value and history entry.
-- Out: 1, or 0 if the attempt no longer owns the map.
transition('stage', function(args)
  local map = locate(args[2])
  if not owns(map, args[3], tonumber(args[4])) then return 0 end
  local key, todo = items_key(map.run, map.step.name), todo_key(map.run, map.step.name)
  if args[5] == '1' then call('UNLINK', todo) end
  local indexes = {}
  for index in string.gmatch(args[6], '%d+') do indexes[#indexes + 1] = index end
  if #indexes > 0 then
    -- A call that was repeated must not queue its items twice.
    local last = tonumber(call('LINDEX', todo, -1)) or -1
    if last < tonumber(indexes[1]) then call('RPUSH', todo, unpack(indexes)) end
  end
  local changes = 8 + tonumber(args[7])
  if changes > 8 then call('HSET', key, slice(args, 8, changes - 1)) end
  for i = changes, #args, 4 do
    local at = locate(args[2] .. '|' .. args[i])
    if args[i + 1] == '' then
      lift(at)
      call('HDEL', key, 's:' .. args[i], 'v:' .. args[i], 'a:' .. args[i], 'k:' .. args[i])
    else
      local unit = unpack_record(args[i + 1])
      if args[i + 3] ~= '' then log_entry(at, unit.logged - 1, args[i + 3]) end
      place(at, unit, 0, args[i + 2] ~= '' and args[i + 2])
    end
  end
  local tally = tally_of(map.run, map.step)
  if not tally.faults and tally.ok == tally.closed then tally.error = nil end
  flush()
  return 1
end)
