-- Writes to a unit's journal for the attempt that owns the unit.
--
-- In:  the unit's ref, session and number; {after, changes}.
-- Out: 1, or 0 if the token was refused.
local finish = require('finish')
local journals = require('journals')
local rules = require('rules')
local units = require('units')

return function(args)
  local unit = units.find(args[2])
  if not rules.owns(unit, args[3], tonumber(args[4])) then return 0 end
  journals.write(unit, cmsgpack.unpack(args[5]))
  finish.write()
  return 1
end
