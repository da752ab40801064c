-- A worker process's one round trip: it settles the attempts that have finished, and starts the next ones.
--
-- In:  who the process is; a row of the values named below; then the arguments of each settlement.
-- Out: the time, the policy's revision, the follow-ups if there are any, and a row for each unit that was started.
--      Follow-ups are {decide, refused, more, lost}: runs to decide, the positions of writes whose token was
--      refused, whether more work is ready, and whether the session has ended.
--      A repeated call starts nothing new, and gives the same units and `refused`. It leaves out `decide` and `more`,
--      for which a timer and a message stand in.
local claims = require('claims')
local context = require('context')
local dispatch = require('dispatch')
local finish = require('finish')
local inputs = require('inputs')
local messages = require('messages')
local rules = require('rules')
local sessions = require('sessions')
local settling = require('settling')
local units = require('units')
local writes = require('writes')

local FIRST_SETTLEMENT = 4

local function process_of(packed)
  local known = context.app.profiles or {}
  local process = known[packed]
  if not process then
    process = cmsgpack.unpack(packed)
    process.message_lists = messages.lists_of(process.queues)
    known.count = (known.count or 0) + 1
    known[packed], context.app.profiles = process, known.count < 1000 and known or nil
  end
  return process
end

local function repeat_reply(session, sequence, follow_ups)
  local reply = {context.now, context.config.revision, follow_ups}
  for _, attempt in ipairs(sessions.attempts(session, sequence * Const.CLAIM_SIZE, math.huge)) do
    local unit = units.find(attempt.ref)
    if rules.owns(unit, session, attempt.number) then
      reply[#reply + 1] = inputs.complete((inputs.read(unit)), unit)
    else
      settling.release(session, attempt.number, true)
    end
  end
  finish.write()
  return reply
end

-- Gives the positions of the writes that were refused, and what each of the others has made ready.
local function settle_all(args, goes_on)
  local refused, made_ready, ready = nil, {}, goes_on and {} or nil
  local function collect()
    if ready and ready[1] then made_ready[#made_ready + 1], ready = ready, {} end
    context.newly_ready = ready
  end
  collect()
  for i = FIRST_SETTLEMENT, #args, settling.ARGUMENTS do
    if select(2, settling.settle(args, i)) then
      refused = refused or {}
      refused[#refused + 1] = (i - FIRST_SETTLEMENT) / settling.ARGUMENTS
    end
    if ready and ready[1] then collect() end
  end
  finish.tell_parents()
  for _, parent in ipairs(ready or {}) do made_ready[#made_ready + 1] = {parent} end
  context.newly_ready = nil
  return refused, made_ready
end

-- Numbers follow the order in which the process begins its attempts, and tell which call claimed them.
local function give_tokens(claim, session, sequence, entries)
  local started, number = claim.in_turn, sequence * Const.CLAIM_SIZE
  for _, unit in ipairs(claim.side_by_side) do started[#started + 1] = unit end
  for i = 1, #started do
    local unit = started[i]
    unit.state.session_id, unit.state.attempt_number = session, number + i - 1
    entries[string.format('%d', number + i - 1)] = unit.ref
  end
  return started
end

-- While Celery has other messages for it, a process takes from the ready lists only in answer to a message.
local function may_take_ready(claim, was_woken)
  if was_woken then return true end  -- also with a full claim, so that another process gets a message
  if claim.full or claim.waiting > 0 then return false end
  local process = claim.process
  if process.threads or process.suspects then return true end
  return process.batch > 1 and not context.chords and not messages.others_wait(process.message_lists)
end

return function(args)
  local process = process_of(args[2])
  local session, sequence, room, running, waiting, was_woken, bodies = cmsgpack.unpack(args[3])
  local key = sessions.key(session)
  local stored = redis.call('HMGET', key, 'sequence', 'lost_at', 'follow_ups', 'group')
  local last = tonumber(stored[1])
  if last and last >= sequence then return repeat_reply(session, sequence, stored[3]) end
  if (last or 0) ~= sequence - 1 then
    local refused = settle_all(args, false)
    finish.write()
    return {context.now, context.config.revision, cmsgpack.pack({lost = true, refused = refused})}
  end
  if not last then
    writes.command('SADD', sessions.of_worker_key(process.worker), session)
    writes.command('ZADD', context.prefix .. Key.LEASES, 'NX', context.now + process.lease, process.worker)
  end

  local refused, made_ready = settle_all(args, true)
  -- A process whose worker has lost its lease finishes what it has, and takes nothing new.
  local claim = claims.new(process, stored[2] and 0 or math.min(room, Const.CLAIM_SIZE), running, waiting)
  claim.group = stored[4] or nil
  for _, body in ipairs(bodies) do dispatch.take_join(claim, body) end
  for _, ready in ipairs(made_ready) do dispatch.continue_with(claim, ready) end
  local more = may_take_ready(claim, was_woken) and dispatch.take_ready(claim)
    and not claim.in_turn[1] and running + claim.count < process.capacity and claim.count < room

  local entries = writes.hash(key)
  local started = give_tokens(claim, session, sequence, entries)
  entries.sequence, entries.group = string.format('%d', sequence), claim.group
  if refused or stored[3] then entries.follow_ups = refused and {refused = refused} or false end
  local undecided = finish.write(true)
  local follow_ups = (undecided or refused or more) and {decide = undecided, refused = refused, more = more}
  local reply = {context.now, context.config.revision, follow_ups and cmsgpack.pack(follow_ups) or false}
  for i = 1, #started do reply[3 + i] = inputs.complete(started[i].row, started[i]) end
  return reply
end
