-- Changes to hashes and sorted sets, kept in memory until the call ends.
--
-- Redis does not roll back a script that fails. Here a call that fails before its end has written nothing, and
-- each key takes one command, however many steps the call has handled.
local context = require('context')

local writes = {}
local call, pack, format = redis.call, cmsgpack.pack, string.format
local MOST_ARGUMENTS = 4000  -- Lua's `unpack` fails at 8,000

-- Sends a command with any number of arguments, in several parts if need be.
function writes.send(command, key, arguments, count)
  for first = 1, count, MOST_ARGUMENTS do
    call(command, key, unpack(arguments, first, math.min(count, first + MOST_ARGUMENTS - 1)))
  end
end

-- Redis is slow to format a number, and most scores in a call are the same.
local last_number, last_text
function writes.text(number)
  if number ~= last_number then last_number, last_text = number, format('%d', number) end
  return last_text
end

function writes.encode(record)
  if type(record) ~= 'table' then return record end
  return next(record) and pack(record) or '\128'  -- an empty table would be packed as an array
end

-- The pending fields of a hash. Set one to text, to a record that is packed at the end, or to false to delete it.
function writes.hash(key)
  local fields = context.hashes[key]
  if not fields then
    fields = {}
    context.hashes[key] = fields
  end
  return fields
end

-- A field as this call has left it.
function writes.read(key, field)
  local pending = context.hashes[key]
  pending = pending and pending[field]
  if pending == nil then return call('HGET', key, field) end
  return writes.encode(pending)
end

-- The pending members of a sorted set. Set one to its score, or to false to remove it.
function writes.sorted_set(key)
  local members = context.sets[key]
  if not members then
    members = {}
    context.sets[key] = members
  end
  return members
end

-- Any other command. These are sent in order, after the hashes.
function writes.command(...)
  local commands = context.commands or {}
  context.commands, commands[#commands + 1] = commands, {...}
end

local scratch = {}

function writes.add_members()
  local text = writes.text
  for key, members in next, context.sets do
    local size = 0
    for member, score in next, members do
      if score then scratch[size + 1], scratch[size + 2], size = text(score), member, size + 2 end
    end
    if size > 0 then writes.send('ZADD', key, scratch, size) end
  end
end

function writes.remove_members()
  for key, members in next, context.sets do
    local size = 0
    for member, score in next, members do
      if not score then scratch[size + 1], size = member, size + 1 end
    end
    if size > 0 then writes.send('ZREM', key, scratch, size) end
  end
end

function writes.store_records()
  local encode = writes.encode
  for key, fields in next, context.hashes do
    local size, deleted = 0, nil
    for field, record in next, fields do
      if record then
        record = encode(record)
        fields[field], scratch[size + 1], scratch[size + 2], size = record, field, record, size + 2
      else
        deleted = deleted or {}
        deleted[#deleted + 1] = field
      end
    end
    if size > 0 then writes.send('HSET', key, scratch, size) end
    for i = 2, size, 2 do scratch[i] = false end  -- or a large value would stay in memory
    if deleted then writes.send('HDEL', key, deleted, #deleted) end
  end
  for _, command in ipairs(context.commands or {}) do call(unpack(command)) end
end

return writes
