-- Lists whose changes are kept in memory until the call ends. The call itself sees them at once.
local context = require('context')
local writes = require('writes')

local lists = {}
local call = redis.call

function lists.open(key)
  local list = context.lists[key]
  if not list then
    -- `front` is in reverse order. `taken` counts from the start of `stored`, and `back_taken` of `back`.
    list = {key = key, front = {}, stored = {}, back = {}, taken = 0, back_taken = 0, read_all = false}
    context.lists[key] = list
  end
  return list
end

function lists.push(list, entry)
  list.back[#list.back + 1] = entry
end

function lists.push_front(list, entry)
  list.front[#list.front + 1] = entry
end

-- Most callers want one entry, and some want hundreds.
local function read_more(list)
  local stored = list.stored
  local have = #stored
  local wanted = have == 0 and 2 or 130
  local page = call('LRANGE', list.key, have, have + wanted - 1)
  for i = 1, #page do stored[have + i] = page[i] end
  list.read_all = #page < wanted
end

function lists.peek(list)
  local front = list.front
  if front[1] then return front[#front] end
  if list.taken == #list.stored and not list.read_all then read_more(list) end
  return list.stored[list.taken + 1] or list.back[list.back_taken + 1]
end

function lists.pop(list)
  local entry, front = lists.peek(list), list.front
  if front[1] then
    front[#front] = nil
  elseif list.taken < #list.stored then
    list.taken = list.taken + 1
  elseif entry then
    list.back_taken = list.back_taken + 1
  end
  context.effort = context.effort + 1
  return entry
end

function lists.length(list)
  local stored = list.read_all and #list.stored or call('LLEN', list.key)
  return #list.front + stored - list.taken + #list.back - list.back_taken
end

function lists.add_entries()
  for key, list in next, context.lists do
    local back = list.back
    if list.back_taken > 0 then
      back = {}
      for i = list.back_taken + 1, #list.back do back[#back + 1] = list.back[i] end
    end
    if back[1] then writes.send('RPUSH', key, back, #back) end
    if list.front[1] and list.taken == 0 then writes.send('LPUSH', key, list.front, #list.front) end
  end
end

function lists.remove_entries()
  for key, list in next, context.lists do
    if list.taken > 0 then
      call('LTRIM', key, list.taken, -1)
      if list.front[1] then writes.send('LPUSH', key, list.front, #list.front) end
    end
  end
end

return lists
