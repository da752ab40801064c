-- What every transition shares: its app, Redis's clock, and what is remembered between calls.
--
-- The files of this folder are joined into one Redis function library. Whatever is in `apps` is a cache or a
-- hint: Redis forgets it at a restart, and nothing is lost by that.

local FORMAT = 1
local BATCH = 256        -- the most units in one message
local CONFIG_MS = 100    -- how long policy is cached
local DAY = 86400000

local apps, app_count = {}, 0
local call, pack, unpack_record
local P, NOW, app        -- the app's key prefix, the time in ms, and the app's caches
local runs, run_list = {}, {}  -- the runs that this call has loaded
local outbox             -- refs that wait for a message, by lane

local function read_config()
  local stored = call('HMGET', P .. 'config', 'format', 'revision', 'overrides', 'paused',
    'keep_completed', 'keep_other', 'letter_job')
  if stored[1] and tonumber(stored[1]) > FORMAT then
    error({err = 'ONWARD_FORMAT ' .. stored[1]})
  end
  local paused = stored[4] and cjson.decode(stored[4])
  app.config_at = NOW
  app.config = {
    revision = stored[2] or '',
    overrides = stored[3] and cjson.decode(stored[3]) or {},
    paused = paused and next(paused) and paused,
    keep_completed = tonumber(stored[5]) or DAY,
    keep_other = tonumber(stored[6]) or 7 * DAY,
    letter_job = stored[7],
  }
end

local function begin(prefix)
  if not call then call, pack, unpack_record = redis.call, cmsgpack.pack, cmsgpack.unpack end
  P, app = prefix, apps[prefix]
  if not app then
    if app_count > 200 then apps, app_count = {}, 0 end
    app = {plans = {}, plan_count = 0, open = {}, profiles = {}, stats = {}, slots = {}, config_at = 0}
    app.warm, app.decoded, app.warm_count, app.warm_since = {}, {}, 0, 0
    apps[prefix], app_count = app, app_count + 1
  end
  NOW = clock(prefix)
  outbox = nil
  for i = #run_list, 1, -1 do runs[run_list[i].id], run_list[i] = nil, nil end
  if NOW - app.config_at > CONFIG_MS or NOW < app.config_at then read_config() end
end

-- The wiring of one version of a flow, or nil. It never changes, so it is cached with its measured costs.
local function wiring(digest)
  local plan = app.plans[digest]
  if plan then return plan end
  local stored = call('HGET', P .. 'wirings', digest)
  if not stored then return nil end
  if app.plan_count > 2000 then app.plans, app.plan_count = {}, 0 end
  plan = cjson.decode(stored)
  for name, step in pairs(plan.steps) do
    step.name, step.path, step.stat_names = name, plan.name .. '.' .. name, {}
    step.cost, step.usual_cost = {}, {}
    step.field, step.value_field, step.tally_field = 's:' .. name, 'v:' .. name, 't:' .. name
    step.time_stat = 'ms|' .. step.path
  end
  app.plans[digest], app.plan_count = plan, app.plan_count + 1
  return plan
end

local function override(target, setting)
  local settings = app.config.overrides[target]
  return settings and settings[setting]
end

local function queue_of(step, role)
  local handler, settings = step.handlers[role or 'run'], app.config.overrides[step.path]
  return settings and settings[handler.queue_setting] or handler.queue
end

-- Counts wait in memory for the next beat, so that a step pays no write for them.
local function count_stat(field, amount)
  app.stats[field] = (app.stats[field] or 0) + amount
end

-- Redis is slow to format a number, and the same few times come up call after call.
local texts, text_count = {}, 0
local function as_text(number)
  local text = texts[number]
  if not text then
    if text_count > 500 then texts, text_count = {}, 0 end
    text = string.format('%d', number)
    texts[number], text_count = text, text_count + 1
  end
  return text
end

local function slice(list, first, last)
  return unpack(list, first, math.min(last, #list))
end
