-- Does the next bounded part of the upgrade from format 1. How far it has come is stored, so any process may go on.
--
-- In:  for each plan of the last reply: its digest, and its form for these scripts.
-- Out: nil once there is nothing to upgrade. Else the stage; or "workers" and the old workers that stand in the way.
local context = require('context')
local finish = require('finish')
local format_1 = require('format_1')
local writes = require('writes')

local call = redis.call
local OLD_CACHE_MS = 100  -- how long the scripts of 0.1.0 go without checking the format
local PLANS_A_CALL, KEYS_A_CALL = 20, 250
local UPGRADED_FORMATS = Const.UPGRADED_FORMATS
local stages = {}

local function set_stage(stage, cursor)
  local config = writes.hash(context.prefix .. Key.CONFIG)
  config.upgrade_stage, config.upgrade_cursor = stage, cursor or false
end

-- Shuts out 0.1.0. Until its cache runs out, a worker may still start, and a repeated submit writes its format back.
function stages.fence(since, format)
  local prefix, now = context.prefix, context.now
  local config = writes.hash(prefix .. Key.CONFIG)
  local alive = call('ZRANGE', prefix .. Key.LEASES, now, '+inf', 'BYSCORE', 'LIMIT', 0, 10)
  if alive[1] then
    if since then
      config.format = '1'
      set_stage(false)
    end
    table.sort(alive)
    return {'workers', unpack(alive)}
  end
  if format ~= Const.UPGRADING then
    config.format = Const.UPGRADING
    set_stage('fence', writes.text(now))
  elseif math.abs(now - since) > OLD_CACHE_MS then
    set_stage('plans')
  end
end

function stages.plans(_, _, args)
  local prefix, reply = context.prefix, {'plans'}
  local old = prefix .. 'wirings'
  for i = 2, #args, 2 do
    call('HSET', prefix .. Key.LUA_PLANS, args[i], args[i + 1])
    call('HDEL', old, args[i])
  end
  for i, digest in ipairs(call('HRANDFIELD', old, PLANS_A_CALL)) do
    reply[i + 1] = {digest, call('HGET', prefix .. Key.PLANS, digest)}
  end
  if reply[2] then return reply end
  -- The cache of 0.1.0 is shared with an app of the same name in another database, which could hide the format
  -- from it. A key of the wrong type refuses its submits even then.
  writes.command('SET', old, 'upgraded')
  set_stage('keys')
end

local function scan(cursor, visit, ...)
  local page = call('SCAN', cursor or 0, 'MATCH', context.prefix .. '*', 'COUNT', KEYS_A_CALL)
  for _, key in ipairs(page[2]) do visit(key, ...) end
  return page[1] ~= '0' and page[1] or nil
end

local function to_drain()
  return context.prefix .. 'upgrade'
end

function stages.keys(cursor)
  cursor = scan(cursor, format_1.sort_key, to_drain())
  set_stage(cursor and 'keys' or 'lists', cursor)
end

function stages.lists()
  local key = call('LINDEX', to_drain(), 0)
  if not key then return set_stage('runs') end
  if format_1.drain(key) then writes.command('LPOP', to_drain()) end
end

function stages.runs(cursor)
  cursor = scan(cursor, format_1.convert_run)
  set_stage(cursor and 'runs' or false, cursor)
  if cursor then return end
  local prefix = context.prefix
  local config = writes.hash(prefix .. Key.CONFIG)
  config.format, config.swept, config.forgiven, config.deployed_file = tostring(Const.FORMAT), false, false, false
  writes.command('UNLINK', prefix .. 'lanes', prefix .. 'missing', prefix .. Key.WORKERS)
end

-- A scan's cursor means nothing to another server, or after a restart, so the scan then begins again.
local function server_id()
  return string.match(call('INFO', 'server'), 'run_id:(%w+)') or ''
end

return function(args)
  local key = context.prefix .. Key.CONFIG
  local format, stage, cursor, server =
    unpack(call('HMGET', key, 'format', 'upgrade_stage', 'upgrade_cursor', 'upgrade_server'))
  if not UPGRADED_FORMATS[format] then return nil end
  stage = stage or 'fence'
  local this_server = server_id()
  local reply = stages[stage]((stage == 'fence' or server == this_server) and cursor, format, args)
  local config = writes.hash(key)
  if config.upgrade_stage ~= nil then config.upgrade_server = config.upgrade_stage and this_server end
  finish.write()
  return reply or {stage}
end
