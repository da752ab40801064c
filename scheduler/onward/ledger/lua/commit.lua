-- Reading a run, and committing a decision about it.

local GROUP_SIZE = 16  -- a stored letter starts with the id of its group

local function add_letter(run, letter)
  call('HSET', P .. 'letters', letter.id, letter.group .. letter.record)
  call('ZADD', P .. 'letters:all', NOW, letter.id)
  call('ZADD', P .. 'letters:group:' .. letter.group, NOW, letter.id)
  call('SADD', P .. 'letters:groups', letter.group)
  count_stat('letters|' .. run.plan.name, 1)
  local digest = app.config.letter_job
  local job = digest and wiring(digest)
  if job and job.name ~= run.plan.name then
    create_run(letter.notice, job, digest, '{"letter_id":"' .. letter.id .. '"}', {})
  end
end

local function remove_letter(id)
  local stored = call('HGET', P .. 'letters', id)
  if not stored then return end
  local group = string.sub(stored, 1, GROUP_SIZE)
  call('HDEL', P .. 'letters', id)
  call('ZREM', P .. 'letters:all', id)
  call('ZREM', P .. 'letters:group:' .. group, id)
  if call('EXISTS', P .. 'letters:group:' .. group) == 0 then call('SREM', P .. 'letters:groups', group) end
end

-- Children outlive nothing but their own letters, and there may be too many to let go in one call.
local function drop_step_keys(run, name, step)
  if step.map then call('UNLINK', items_key(run, name), todo_key(run, name)) end
  if step.nested then call('ZADD', P .. 'due', NOW, 'orphan|' .. run.id .. '|' .. name) end
end

local function run_fields(key, head)
  if (head.bytes or 0) <= INLINE_BYTES then return call('HGETALL', key) end
  local found = {}
  for _, field in ipairs(call('HKEYS', key)) do
    if field ~= 'input' and string.sub(field, 1, 2) ~= 'v:' then
      found[#found + 1] = field
      found[#found + 1] = call('HGET', key, field)
    end
  end
  return found
end

local function add_watcher(key, head, watcher)
  head.watchers = head.watchers or {}
  for _, known in ipairs(head.watchers) do
    if known == watcher then return end
  end
  -- Waiters that gave up are forgotten here. One that is pushed out early still asks again by itself.
  if #head.watchers >= 256 then table.remove(head.watchers, 1) end
  table.insert(head.watchers, watcher)
  call('HSET', key, 'head', pack(head))
end

-- read: a run's records at one moment, with its values if they are small.
--
-- In:  run id; and to wait for it, the waiter's channel and "ended" or "settled".
-- Out: nil if there is no such run; 0 if the waiter will be told; else the time, the run's fields and its disputes.
transition('read', function(args)
  local key = P .. 'run:' .. args[2]
  local packed = call('HGET', key, 'head')
  if not packed then return nil end
  local head = unpack_record(packed)
  if args[3] and not head[args[4]] then
    add_watcher(key, head, args[3])
    return 0
  end
  return {NOW, run_fields(key, head), head.conflicted and call('HGETALL', key .. ':disputes') or false}
end)

-- read_settled: reads runs in order, for as long as they are small and have settled.
--
-- In:  run ids.
-- Out: the time; 1 if it stopped at a run that has not ended; then each run's fields.
transition('read_settled', function(args)
  local reply, size = {NOW, 0}, 0
  for i = 2, #args do
    local key = P .. 'run:' .. args[i]
    local packed = call('HGET', key, 'head')
    local head = packed and unpack_record(packed)
    if head and not head.ended then reply[2] = 1 end
    if not head or not head.settled or head.conflicted then break end
    size = size + head.bytes + 100 * wiring(head.plan).size
    if size > INLINE_BYTES then break end
    reply[i + 1] = call('HGETALL', key)
  end
  return reply
end)

-- cancel: marks a run, after which nothing of its main path starts. `force` takes back a completed child too.
--
-- In:  run id, "force" or "", and an id of the call, which gives a call that is sent again its first answer.
-- Out: 1 if this call cancelled it, 0 if it had ended or was cancelled before, nil if there is no such run.
transition('cancel', function(args)
  local run = load_run(args[2])
  if not run then return nil end
  local head = run.head
  if head.cancel_id == args[4] then return 1 end
  local final = head.ended and head.status ~= 'COMPENSATING' and head.status ~= 'WAITING'
  if head.cancelled or (final and (args[3] ~= 'force' or head.status == 'FAILED')) then return 0 end
  head.cancel_id = args[4]
  cancel_run(run)
  flush(true)
  return 1
end)

-- commit: writes a decision, if the run is still at the revision that it was made on.
--
-- In:  run id, revision, head, errands, then for each changed step: name, unit, delay, value, history entry.
-- Out: 1, or 0 if the decision is stale.
transition('commit', function(args)
  local run = load_run(args[2])
  if not run or (run.head.revision or 0) ~= tonumber(args[3]) then return 0 end
  local head, errands, old_plan = unpack_record(args[4]), unpack_record(args[5]), run.plan
  head.watchers, head.bytes = run.head.watchers, run.head.bytes
  local plan = wiring(head.plan)
  if not plan then return 'NO_PLAN' end
  if head.start_at ~= run.head.start_at then call('ZREM', P .. 'due', 'start|' .. run.id) end
  local places = {}
  run.head, run.plan, run.revised = head, plan, true
  for i = 6, #args, 5 do
    local at = step_place(run, plan.steps[args[i]])
    local unit = unpack_record(args[i + 1])
    -- After a replay, a first step with no record has no message behind it either.
    if at.unit.phase == 'ready' and (unit.version or 1) ~= (at.unit.version or 1) then at.unit.phase = nil end
    if args[i + 4] ~= '' then log_entry(at, unit.logged - 1, args[i + 4]) end
    place(at, unit, tonumber(args[i + 2]), args[i + 3] ~= '' and args[i + 3])
    places[#places + 1] = at
  end
  for _, at in ipairs(places) do
    if at.step.clocks and at.unit.phase then start_clocks(run, at.step) end
    -- The last write under way may have ended since the decision read the tally, which makes no new revision.
    if at.unit.phase == 'open' and at.unit.halted and not tally_of(run, at.step).busy then need_decision(run) end
  end
  for _, name in ipairs(errands.dropped or {}) do
    call('HDEL', run.key, 's:' .. name, 'v:' .. name, 't:' .. name)
    drop_step_keys(run, name, old_plan.steps[name])
  end
  for field, text in pairs(errands.fields or {}) do
    run.writes[field], head.bytes = text, (head.bytes or 0) + #text
  end
  for claim, dispute in pairs(errands.disputes or {}) do
    if dispute == '' then
      call('HDEL', run.key .. ':disputes', claim)
    else
      call('HSET', run.key .. ':disputes', claim, dispute)
    end
  end
  for claim, ruling in pairs(errands.rulings or {}) do call('HSET', run.key .. ':rulings', claim, ruling) end
  for _, id in ipairs(errands.closed_letters or {}) do remove_letter(id) end
  for _, letter in ipairs(errands.letters or {}) do add_letter(run, letter) end
  for _, name in ipairs(errands.cancel_children or {}) do
    call('ZADD', P .. 'due', NOW, 'cancel|' .. run.id .. '|' .. name .. '|0')
  end
  if errands.stops then call('ZADD', P .. 'stops', NOW, run.id) end
  call('ZREM', P .. 'due', 'decide|' .. run.id)
  if errands.wake then wake_at(run, errands.wake) end
  flush()
  return 1
end)
