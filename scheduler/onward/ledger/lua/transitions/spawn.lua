-- Starts a child run for an attempt that still owns its unit.
--
-- In:  the parent's ref, session and number; the child's id, plan digest and input.
-- Out: "STARTED"; "EXISTS", also for a repeated call; "STALE" if the token was refused; or "NO_PLAN".
local context = require('context')
local creating = require('creating')
local finish = require('finish')
local plans = require('plans')
local rules = require('rules')
local runs = require('runs')
local units = require('units')
local writes = require('writes')

return function(args)
  local unit, id, digest = units.find(args[2]), args[5], args[6]
  if not rules.owns(unit, args[3], tonumber(args[4])) then return 'STALE' end
  if redis.call('HEXISTS', context.prefix .. Key.LUA_PLANS, digest) == 0 then return Reply.NO_PLAN end
  if runs.load(id) then return 'EXISTS' end
  local parent = unit.run.head
  local child = creating.create_run(id, plans.get(digest), digest, args[7], {
    parent = unit.ref, depth = (parent.depth or 0) + 1, deadline = parent.deadline,
    priority = parent.priority, trace = parent.trace,
  })
  if rules.is_abandoned(unit) then runs.cancel(child) end
  writes.command('RPUSH', unit.run.key .. RunKey.CHILDREN .. unit.step.name, id)
  units.edit(unit).spawned = true
  units.save(unit)
  finish.write()
  return 'STARTED'
end
