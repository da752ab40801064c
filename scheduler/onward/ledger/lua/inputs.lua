-- All that a worker needs to run a unit. It reads inputs that are many or large by itself.
local rules = require('rules')
local units = require('units')
local writes = require('writes')

local inputs = {}
local call, read = redis.call, writes.read

local function fit_inline(run, fields)
  if (run.head.bytes or 0) <= Const.INLINE_BYTES then return true end
  local size = 0
  for _, field in ipairs(fields) do
    local pending = run.fields[field]
    size = size + (type(pending) == 'string' and #pending or call('HSTRLEN', run.key, field))
  end
  return size <= Const.INLINE_BYTES
end

local function read_fields(run, fields)
  if not fields or not fit_inline(run, fields) then return false, 0 end
  local pending, found, size = run.fields, {}, 0
  for i = 1, #fields do
    if pending[fields[i]] == nil then
      found = call('HMGET', run.key, unpack(fields))
      break
    end
  end
  for i = 1, #fields do
    if pending[fields[i]] ~= nil then found[i] = writes.encode(pending[fields[i]]) end
    size = size + (found[i] and #found[i] or 0)
  end
  return found, size
end

-- The unit's row in a reply, and its size in bytes. `inputs.complete` fills in the two records.
function inputs.read(unit)
  local run, step, item = unit.run, unit.step, unit.item
  local abandoned = rules.is_abandoned(unit) and 1 or 0
  if not item then
    local fields, size = read_fields(run, step.fields)
    return {unit.ref, false, false, fields, abandoned}, size
  end
  local map = units.of_step(run, step)
  if map.item_fields == nil then map.item_fields, map.item_size = read_fields(run, step.item_fields) end
  local argument, upstream
  if step.upstream then
    local key = units.items_key(run, step.upstream)
    argument, upstream = read(key, Field.VALUE .. item), read(key, unit.field)
  else
    argument, upstream = call('HGET', unit.key, Field.ARGUMENT .. item), false
  end
  local name = step.keyed_by and call('HGET', units.items_key(run, step.keyed_by), Field.ITEM_KEY .. item) or false
  local row = {unit.ref, false, false, map.item_fields, abandoned, argument, upstream, name}
  return row, map.item_size + (argument and #argument or 0)
end

-- Once the call's changes are written, and so packed.
function inputs.complete(row, unit)
  local run = unit.run
  run.packed_head = run.packed_head or run.fields[Field.HEAD] or cmsgpack.pack(run.head)
  local packed
  if unit.item then packed = writes.hash(unit.key)[unit.field] else packed = run.fields[unit.step.state_field] end
  row[2], row[3] = run.packed_head, packed or cmsgpack.pack(unit.state)
  return row
end

return inputs
