-- Settles attempts in the place of their process, which is busy, gone or cut off.
--
-- In:  {to_front, silent_worker}; then the arguments of each settlement. `silent_worker` has lost its lease and may
--      come back, in which case it must find what was taken from it.
-- Out: the ids of the runs that need a decision, and the positions of the writes whose token was refused.
local context = require('context')
local finish = require('finish')
local sessions = require('sessions')
local settling = require('settling')

return function(args)
  local options, refused = cmsgpack.unpack(args[2]), {}
  context.to_front = options.to_front
  -- The last is settled first, so that work which goes to the front keeps its order.
  for i = #args - settling.ARGUMENTS + 1, 3, -settling.ARGUMENTS do
    local unit, is_late_write = settling.settle(args, i, options.silent_worker)
    if is_late_write then refused[#refused + 1] = (i - 3) / settling.ARGUMENTS end
    if unit and options.silent_worker then sessions.request_stops(unit.run.id) end
  end
  return {finish.write(true) or {}, refused}
end
