-- Stores some of a map's items before it opens. Until then nothing runs them, so a second try is safe.
--
-- In:  the map's ref, session and number; "1" to empty its list of waiting items first; the indexes to add to
--      that list; a count of raw fields and values to store; then for each changed item: index, state ("" to
--      drop it), value and history entry.
-- Out: 1, or 0 if the attempt no longer owns the map.
local finish = require('finish')
local lists = require('lists')
local maps = require('maps')
local moves = require('moves')
local rules = require('rules')
local tallies = require('tallies')
local units = require('units')
local writes = require('writes')

local FIRST_FIELD = 8

local function add_waiting(key, indexes)
  local first = tonumber(string.match(indexes, '%d+'))
  -- A call that was repeated must not add its items twice.
  if not first or (tonumber(redis.call('LINDEX', key, -1)) or -1) >= first then return end
  local waiting = lists.open(key)
  for index in string.gmatch(indexes, '%d+') do lists.push(waiting, index) end
end

return function(args)
  local map = units.find(args[2])
  if not rules.owns(map, args[3], tonumber(args[4])) then return 0 end
  local run, step = map.run, map.step
  local fields, waiting = writes.hash(units.items_key(run, step.name)), maps.waiting_key(run, step.name)
  if args[5] == '1' then redis.call('UNLINK', waiting) end
  add_waiting(waiting, args[6])
  local first_change = FIRST_FIELD + tonumber(args[7])
  for i = FIRST_FIELD, first_change - 1, 2 do fields[args[i]] = args[i + 1] end
  for i = first_change, #args, 4 do
    local index, packed, value, entry = unpack(args, i, i + 3)
    local item = units.of_item(run, step, index)
    if packed == '' then
      units.edit(item)
      for _, kind in ipairs({Field.STATE, Field.VALUE, Field.ARGUMENT, Field.ITEM_KEY}) do
        fields[kind .. index] = false
      end
    else
      local state = cmsgpack.unpack(packed)
      if entry ~= '' then units.add_history(item, state.logged - 1, entry) end
      moves.apply(item, state, 0, value ~= '' and value)
    end
  end
  local tally = tallies.get(run, step)
  if not tally.faults and tally.ok == tally.closed then tally.error = nil end
  finish.write()
  return 1
end
