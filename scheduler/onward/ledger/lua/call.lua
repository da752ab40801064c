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
local runs, run_list     -- the runs that this call has loaded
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
  call, pack, unpack_record = redis.call, cmsgpack.pack, cmsgpack.unpack
  P, app = prefix, apps[prefix]
  if not app then
    if app_count > 200 then apps, app_count = {}, 0 end
    app = {plans = {}, plan_count = 0, open = {}, profiles = {}, stats = {}, slots = {}, config_at = 0}
    apps[prefix], app_count = app, app_count + 1
  end
  NOW = clock(prefix)
  runs, run_list, outbox = {}, {}, nil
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
    step.name, step.path, step.field, step.cost = name, plan.name .. '.' .. name, 's:' .. name, {}
  end
  app.plans[digest], app.plan_count = plan, app.plan_count + 1
  return plan
end

local function override(target, setting)
  local settings = app.config.overrides[target]
  return settings and settings[setting]
end

local function queue_of(step, role)
  local handler = step.handlers[role or 'run']
  return override(step.path, handler.queue_setting) or handler.queue
end

-- Counts wait in memory for the next beat, so that a step pays no write for them.
local function count_stat(field, amount)
  app.stats[field] = (app.stats[field] or 0) + amount
end

local function slice(list, first, last)
  return unpack(list, first, math.min(last, #list))
end
