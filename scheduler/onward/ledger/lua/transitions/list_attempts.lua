-- Lists some of the attempts that a session owns, so that they can be settled in its place.
--
-- In:  session, {first, last, begun, ends, silent_worker}. With `ends` the process can claim nothing more. Nothing
--      is listed if `silent_worker` has come back.
-- Out: nil if it has; else the time, how many attempts the process had begun, and a row for each attempt.
local context = require('context')
local finish = require('finish')
local inputs = require('inputs')
local leases = require('leases')
local rules = require('rules')
local sessions = require('sessions')
local settling = require('settling')
local units = require('units')
local writes = require('writes')

local PAGE = 200

return function(args)
  local session, request = args[2], cmsgpack.unpack(args[3])
  if request.silent_worker and leases.is_alive(request.silent_worker) then return nil end
  local key, owned, crowd = sessions.key(session), {}, 0
  for _, attempt in ipairs(sessions.attempts(session, request.first, request.last)) do
    crowd = crowd + (attempt.number <= request.begun and 1 or 0)
    if #owned < PAGE then
      local unit = units.find(attempt.ref)
      if rules.owns(unit, session, attempt.number) then
        owned[#owned + 1] = unit
      elseif request.ends or attempt.limit then
        settling.release(session, attempt.number, true, not request.ends)
      end
    end
  end
  -- The count is stored, or after some were settled the last one would seem to have had the process to itself.
  crowd = tonumber(redis.call('HGET', key, 'crowd')) or crowd
  if owned[1] and (request.ends or request.silent_worker) then writes.hash(key).crowd = writes.text(crowd) end
  if owned[1] and request.ends then writes.hash(key).sequence = '-1' end
  finish.write()
  local reply = {context.now, crowd}
  for _, unit in ipairs(owned) do reply[#reply + 1] = inputs.complete({unit.ref, false, false, false, 0}, unit) end
  return reply
end
