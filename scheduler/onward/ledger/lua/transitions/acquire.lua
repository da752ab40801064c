-- Asks a step's breaker and limit to let a started attempt make its call.
--
-- In:  session, the attempt's number, and {breaker, has_fallback, name, cost, concurrency, rate}.
-- Out: "GO"; "OPEN" if the breaker sends it to its fallback; or "WAITS", after which it no longer owns the unit.
local breakers = require('breakers')
local finish = require('finish')
local limits = require('limits')
local moves = require('moves')
local rules = require('rules')
local sessions = require('sessions')
local units = require('units')
local writes = require('writes')

local function ask(unit, session, number, request)
  if request.breaker and not breakers.lets_through(unit.step.path, session, number) then
    if request.name and unit.state.woken then limits.arrive(unit, request) end
    if request.has_fallback then return 'OPEN' end
    breakers.add_waiter(unit)
    return 'WAITS'
  end
  if not request.name or limits.take_permit(unit, request) then return 'GO' end
  moves.make_limited(unit)
  return 'WAITS'
end

return function(args)
  local session, number, request = args[2], args[3], cmsgpack.unpack(args[4])
  local key = sessions.key(session)
  local ref, permit = sessions.parse(redis.call('HGET', key, number))
  if not ref or permit then return permit and 'GO' or 'WAITS' end
  local unit = units.find(ref)
  local answer = rules.owns(unit, session, tonumber(number)) and ask(unit, session, number, request) or 'WAITS'
  if answer == 'WAITS' then writes.hash(key)[number] = false end
  if answer == 'GO' and request.name then writes.hash(key)[number] = ref .. '\n' .. request.name end
  finish.write()
  return answer
end
