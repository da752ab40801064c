-- First replies, for calls whose own effect may be overwritten before a lost reply makes the caller repeat them.
local context = require('context')
local writes = require('writes')

local repeats = {}
local KEEP_MS = 60000

function repeats.first_reply(call_id)
  return redis.call('GET', context.prefix .. Key.REPLY .. call_id)
end

function repeats.remember(call_id, reply)
  writes.command('SET', context.prefix .. Key.REPLY .. call_id, reply, 'PX', KEEP_MS)
end

return repeats
