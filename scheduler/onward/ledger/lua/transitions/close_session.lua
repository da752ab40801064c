-- Deletes a session that owns nothing. One that still does is marked as lost, which begins its grace period.
--
-- In:  worker, session, "silent" if this is because the worker has lost its lease, and the first attempt to look at.
-- Out: the attempt to go on from, if there are too many for one call.
local context = require('context')
local finish = require('finish')
local leases = require('leases')
local limits = require('limits')
local rules = require('rules')
local sessions = require('sessions')
local units = require('units')
local writes = require('writes')

local PAGE = 500

return function(args)
  local worker, session, is_silent = args[2], args[3], args[4] == 'silent'
  if is_silent and leases.is_alive(worker) then return end
  local attempts = sessions.attempts(session, 0, math.huge)
  for _, attempt in ipairs(attempts) do
    if context.effort > PAGE then return attempt.number end
    if attempt.number >= tonumber(args[5]) and rules.owns(units.find(attempt.ref), session, attempt.number) then
      if is_silent then redis.call('HSETNX', sessions.key(session), 'lost_at', context.now) end
      return
    end
  end
  for _, attempt in ipairs(attempts) do
    if attempt.limit then limits.return_permit(attempt.limit) end
  end
  writes.command('DEL', sessions.key(session))
  writes.command('SREM', sessions.of_worker_key(worker), session)
  finish.write()
end
