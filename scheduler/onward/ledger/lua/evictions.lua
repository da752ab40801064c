-- Noticing that the server evicts keys, which stops submits until an operator lets them go on.
--
-- A server may hide both its policy and its count of evictions. So it gets canaries: keys that nothing reads, which
-- makes them the first to be evicted. They have an expiry, since some policies evict only such keys.
local context = require('context')

local evictions = {}
local call = redis.call
local CANARIES, CANARY_MS = 64, 100 * 365 * Const.DAY_MS
local LOOK_MS = 5  -- between two looks of submits

local function canaries()
  local keys = context.app.canaries
  if not keys then
    keys = {}
    for i = 1, CANARIES do keys[i] = context.prefix .. Key.CANARY .. i end
    context.app.canaries = keys
  end
  return keys
end

local function set(field, value)
  call('HSETNX', context.prefix .. Key.CONFIG, field, value)
  context.read_config()
end

function evictions.note()
  set('evicted_at', context.now)
end

-- Canaries without the mark that they were planted show that the configuration itself was evicted.
function evictions.look()
  local planted = call('HEXISTS', context.prefix .. Key.CONFIG, 'canaries') * CANARIES
  if call('EXISTS', unpack(canaries())) ~= planted then evictions.note() end  -- EXISTS does not count as a use
end

function evictions.plant()
  context.read_config()
  evictions.look()
  if context.config.canaries then return end
  for _, key in ipairs(canaries()) do call('SET', key, '', 'PX', string.format('%d', CANARY_MS)) end
  set('canaries', 1)
end

function evictions.forget()
  call('DEL', unpack(canaries()))
  call('HDEL', context.prefix .. Key.CONFIG, 'canaries', 'evicted_at', 'evicted_keys')
  context.read_config()
end

-- Called before new work is taken.
function evictions.refuse()
  local app = context.app
  if context.config.canaries and math.abs(context.now - (app.looked_at or 0)) >= LOOK_MS then
    app.looked_at = context.now
    evictions.look()
  end
  if context.config.evicted_at then error({err = Reply.EVICTED}) end
end

return evictions
