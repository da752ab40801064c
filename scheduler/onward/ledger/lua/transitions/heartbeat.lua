-- A worker renews its lease, sweeps, and learns what else it must do.
--
-- In:  {worker, info, lease, grace, since (its last heartbeat), room (for decisions), renews, probe, server}.
--      `probe` is a channel and a message that find out whether anyone listens to events.
--      `server` is for `watching.take`.
-- Out: the fields of `HeartbeatReply`.
local context = require('context')
local leases = require('leases')
local queues = require('queues')
local releases = require('releases')
local sessions = require('sessions')
local stats = require('stats')
local sweep = require('sweep')
local watching = require('watching')

local call = redis.call

local function own_sessions(worker)
  local found = {}
  for i, id in ipairs(call('SMEMBERS', sessions.of_worker_key(worker))) do
    found[i] = {id, tonumber(call('HGET', sessions.key(id), 'sequence')) or -1}
  end
  return found
end

return function(args)
  local request, prefix, now = cmsgpack.unpack(args[2]), context.prefix, context.now
  local reply = {now = now, revision = context.config.revision, errors = {}}
  if request.renews then
    reply.known, reply.sessions = leases.renew(request), own_sessions(request.worker)
    if request.room > 0 then reply.expired = leases.expired(request.grace) end
    reply.announced, reply.releases_changed = releases.standing(request.worker)
    if request.server then reply.has_evicted = watching.take(request.server) end
    if request.probe then reply.listeners = call('PUBLISH', request.probe[1], request.probe[2]) end
    call('ZREMRANGEBYSCORE', prefix .. Key.STOPS, '-inf', now - Const.KEEP_STOPS_MS)
  end
  reply.decide = sweep.run(request.room, reply.errors)
  reply.ready_lists = queues.names()
  if request.renews then
    sweep.replace_messages(reply.ready_lists, reply.errors)
    reply.mended = sweep.audit(reply.errors)
    stats.store()
  end
  reply.has_stops = call('ZCOUNT', prefix .. Key.STOPS, request.since, '+inf') > 0
  local chores = {}
  for index, name in ipairs(Const.CHORE_KEYS) do chores[index] = prefix .. name end
  reply.has_chores = call('EXISTS', unpack(chores)) > 0
  reply.next = sweep.next_time()
  return cmsgpack.pack(reply)
end
