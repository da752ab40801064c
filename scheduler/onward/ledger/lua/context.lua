-- What one call knows: its app, the time, and the changes that it has not written yet.
--
-- `context.app` outlives the call. It holds only caches and hints, so Redis may forget it at any time.
local clock = require('clock')

local context = {}
local CONFIG_CACHE_MS = 100
local apps, app_count = {}, 0

function context.read_config(any_format)
  local stored = redis.call('HMGET', context.prefix .. Key.CONFIG, 'format', 'revision', 'overrides', 'paused',
    'keep_completed', 'keep_other', 'letter_job', 'keep_keys', 'spare_until', 'canaries', 'evicted_at')
  local is_ours = not stored[1] or tonumber(stored[1]) == Const.FORMAT
  if not (is_ours or any_format) then error({err = Reply.WRONG_FORMAT .. ' ' .. stored[1]}) end
  local paused = stored[4] and cjson.decode(stored[4])
  context.config = {
    read_at = context.now,
    revision = stored[2] or '',
    overrides = stored[3] and cjson.decode(stored[3]) or {},
    paused = paused and next(paused) and paused,
    keep_completed = tonumber(stored[5]) or Const.DAY_MS,
    keep_other = tonumber(stored[6]) or 7 * Const.DAY_MS,
    letter_job = stored[7],
    keep_keys = tonumber(stored[8]) or 30 * Const.DAY_MS,
    spare_until = tonumber(stored[9]) or 0,
    canaries = stored[10],
    evicted_at = stored[11],
  }
  context.app.config = is_ours and context.config or nil
end

-- Forgets every change that was not written.
function context.discard()
  context.runs, context.loaded, context.hashes, context.sets, context.lists = {}, {}, {}, {}, {}
  context.counts, context.effort = {}, 0
  context.commands, context.limits, context.chords, context.wakes, context.newly_ready = nil, nil, nil, nil, nil
  context.notify_at, context.to_front, context.ignores_locks = nil, nil, nil
end

-- Every call declares the app's configuration key. Lua's memory is shared by a server's databases, hence `database`.
function context.begin(config_key, database, any_format)
  local id = database .. ' ' .. config_key  -- an app's name may begin with a digit
  local app = apps[id]
  if not app then
    if app_count > 200 then apps, app_count = {}, 0 end
    local prefix = string.sub(config_key, 1, -#Key.CONFIG - 1)
    app = {prefix = prefix, database = database, plans = {}, plan_count = 0, counts = {}, processes = {}, turns = {}}
    apps[id], app_count = app, app_count + 1
  end
  local now, config = clock(app.prefix), app.config
  context.app, context.prefix, context.now, context.config = app, app.prefix, now, config
  if any_format or not config or now - config.read_at > CONFIG_CACHE_MS or now < config.read_at then
    context.read_config(any_format)
  end
  context.discard()
end

return context
