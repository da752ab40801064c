-- A session is one process's numbered series of calls. Its hash has a field for each attempt that it has claimed,
-- named by the attempt's number. The value is the unit's ref and, on a second line, the limit whose permit it has.
local context = require('context')
local timers = require('timers')
local writes = require('writes')

local sessions = {}

function sessions.key(session)
  return context.prefix .. Key.SESSION .. session
end

function sessions.of_worker_key(worker)
  return context.prefix .. Key.WORKER_SESSIONS .. worker
end

-- The ref of an entry, and its limit or nil.
function sessions.parse(entry)
  local ref, limit = string.match(entry or '', '^([^\n]+)\n?(.*)$')
  return ref, limit ~= '' and limit or nil
end

-- The attempts whose numbers are from `first` to `last`, in the order in which the process begins them.
function sessions.attempts(session, first, last)
  local fields, found = redis.call('HGETALL', sessions.key(session)), {}
  for i = 1, #fields, 2 do
    local number = tonumber(fields[i])
    if number and number >= first and number <= last then
      local ref, limit = sessions.parse(fields[i + 1])
      found[#found + 1] = {number = number, ref = ref, limit = limit}
    end
  end
  table.sort(found, function(a, b) return a.number < b.number end)
  return found
end

-- Has every worker look whether its attempts for this run are still wanted.
function sessions.request_stops(run_id)
  writes.sorted_set(context.prefix .. Key.STOPS)[run_id] = context.now
  context.app.announced_time = nil
  timers.notify_workers(context.now)
end

return sessions
