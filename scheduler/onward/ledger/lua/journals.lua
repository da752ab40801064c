-- Journals. Those of a run share one hash: a unit's entries are the fields "ref#0", "ref#1" and so on, and the field
-- "ref" has their number, the attempt that wrote last, and how many of that attempt's changes were applied.
local writes = require('writes')

local journals = {}

-- Applies `changes` for the attempt that owns the unit. Each is an entry, or false to empty the journal. They come
-- `after` so many earlier ones of that attempt, which is how those that were sent before are known.
function journals.write(unit, request)
  local key, ref = unit.run.key .. RunKey.JOURNALS, unit.ref
  local attempt = unit.state.session_id .. ' ' .. unit.state.attempt_number
  local fields, packed = writes.hash(key), writes.read(key, ref)
  local stored = packed and cmsgpack.unpack(packed) or {length = 0}
  local length, applied = stored.length, stored.attempt == attempt and stored.applied or 0
  for i = math.max(applied - request.after, 0) + 1, #request.changes do
    local entry = request.changes[i]
    if entry then
      fields[ref .. '#' .. length], length = entry, length + 1
    else
      for index = 0, length - 1 do fields[ref .. '#' .. index] = false end
      length = 0
    end
    fields[ref] = {length = length, attempt = attempt, applied = request.after + i}
  end
end

return journals
