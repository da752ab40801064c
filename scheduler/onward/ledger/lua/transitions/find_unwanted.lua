-- Finds the attempts in a session that its process should stop: they were given to another, or nobody awaits them.
--
-- In:  session, cursor, and a time. Only runs that asked for stops since then are looked at; with 0, all are.
-- Out: the next cursor, which is "0" at the end, and the attempts' numbers.
local context = require('context')
local rules = require('rules')
local sessions = require('sessions')
local units = require('units')

return function(args)
  local session, since, unwanted = args[2], tonumber(args[4]), {}
  context.ignores_locks = true
  local page = redis.call('HSCAN', sessions.key(session), args[3], 'COUNT', 500)
  for i = 1, #page[2], 2 do
    local number = tonumber(page[2][i])
    local ref = number and sessions.parse(page[2][i + 1])
    local run_id = ref and since > 0 and string.match(ref, '^[^|]+')
    local asked_at = run_id and redis.call('ZSCORE', context.prefix .. Key.STOPS, run_id)
    if ref and (tonumber(asked_at or 0) >= since) then
      local unit = units.find(ref)
      -- A decision takes a step from its attempt. It does not read a map's items, so those are judged here.
      if not rules.owns(unit, session, number) or (unit.item and rules.is_unwanted(unit)) then
        unwanted[#unwanted + 1] = number
      end
    end
  end
  return {page[1], unwanted}
end
