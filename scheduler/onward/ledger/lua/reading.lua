-- Reading a run's hash for Python. Large values are left out, and fetched when they are used.
local reading = {}
local call = redis.call

function reading.fields(key, head)
  if (head.bytes or 0) <= Const.INLINE_BYTES then return call('HGETALL', key) end
  local found = {}
  for _, field in ipairs(call('HKEYS', key)) do
    local kind = string.sub(field, 1, #Field.STATE)
    if field == Field.HEAD or kind == Field.STATE or kind == Field.TALLY then
      found[#found + 1] = field
      found[#found + 1] = call('HGET', key, field)
    end
  end
  return found
end

function reading.head(key)
  local packed = call('HGET', key, Field.HEAD)
  return packed and cmsgpack.unpack(packed)
end

-- Changes the head in a way that no decision depends on, so its revision stays.
function reading.store_head(key, head)
  call('HSET', key, Field.HEAD, cmsgpack.pack(head))
end

function reading.run(key, head, now)
  local questions = head.has_questions and call('HGETALL', key .. RunKey.QUESTIONS)
  return {now, reading.fields(key, head), questions or false}
end

return reading
