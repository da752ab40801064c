-- submit: stores runs and pushes their Celery messages, in one step.
--
-- In:  plan digest, options, then for each run: id, key or "", input digest, input.
-- Out: "NO_PLAN" if the plan must be registered first. Else for each key that was used before: the run's
--      position, the id it had then, and whether the input was the same. If one differs, nothing is stored.
transition('submit', function(args)
  local digest = args[2]
  local plan = call('HEXISTS', P .. 'wirings', digest) == 1 and wiring(digest)
  if not plan then return 'NO_PLAN' end
  local options = args[3] == '' and {} or unpack_record(args[3])
  local repeated, known, differs = {}, {}, false
  for i = 4, #args, 4 do
    local used = args[i + 1] ~= '' and call('GET', submit_key(plan, args[i + 1]))
    if used then
      local id, input_digest = string.match(used, '^(%S+) (%S+)$')
      known[i], differs = true, differs or input_digest ~= args[i + 2]
      repeated[#repeated + 1] = {(i - 4) / 4, id, input_digest == args[i + 2] and 1 or 0}
    end
  end
  if differs then return repeated end
  for i = 4, #args, 4 do
    local id = args[i]
    if not known[i] and call('EXISTS', P .. 'run:' .. id) == 0 then
      options.key = args[i + 1] ~= '' and args[i + 1] or nil
      if options.key then call('SET', submit_key(plan, options.key), id .. ' ' .. args[i + 2]) end
      create_run(id, plan, digest, args[i + 3], options)
    else
      -- WAIT covers only a connection's own writes, and the first copy may not have reached a replica.
      call('HSET', P .. 'config', 'format', FORMAT)
    end
  end
  flush()
  return repeated
end, true)

-- spawn: starts a child run for an attempt that still owns its unit.
--
-- In:  the parent's ref, hold and serial; the child's id, plan digest and input.
-- Out: "STARTED", "EXISTS", "STALE" or "NO_PLAN".
transition('spawn', function(args)
  local at, id, plan = locate(args[2]), args[5], wiring(args[6])
  if not at or at.unit.hold ~= args[3] or at.unit.serial ~= tonumber(args[4]) then return 'STALE' end
  if not plan or call('HEXISTS', P .. 'wirings', args[6]) == 0 then return 'NO_PLAN' end
  if load_run(id) then return 'EXISTS' end
  local parent = at.run.head
  local child = create_run(id, plan, args[6], args[7], {
    parent = at.ref, depth = (parent.depth or 0) + 1, deadline = parent.deadline,
    priority = parent.priority, trace = parent.trace,
  })
  if is_abandoned(at) then cancel_run(child) end
  call('RPUSH', at.run.key .. ':children:' .. at.step.name, id)
  lift(at)
  at.unit.spawned = true
  save(at)
  flush()
  return 'STARTED'
end)

-- register: stores a version of a flow.
--
-- In:  flow name, plan digest, plan, wiring, and "current" (a worker's), "first" (a submitter's) or "".
transition('register', function(args)
  call('HSETNX', P .. 'config', 'format', FORMAT)
  call('HSET', P .. 'plans', args[3], args[4])
  call('HSET', P .. 'wirings', args[3], args[5])
  if args[6] ~= '' then call(args[6] == 'current' and 'HSET' or 'HSETNX', P .. 'flows', args[2], args[3]) end
end)
