-- Deleting runs that have ended, and their submit keys.
--
-- An expiry index holds the time of each end and not of each deletion, so a new retention applies to all at once.
local context = require('context')
local creating = require('creating')
local maps = require('maps')
local runs = require('runs')
local timers = require('timers')
local units = require('units')
local writes = require('writes')

local retention = {}
local COMPLETED = Const.COMPLETED
local AT_ONCE = 0  -- in place of the time of an end

-- Also gives whether it is that of completed runs.
function retention.index_for(status)
  local completed = COMPLETED[status]
  return writes.sorted_set(context.prefix .. (completed and Key.EXPIRY_COMPLETED or Key.EXPIRY_OTHER)), completed
end

function retention.update(run)
  local head = run.head
  local old = run.was_expiring and retention.index_for(run.was_status)
  local new = runs.is_expiring(head) and retention.index_for(head.status)
  if old == new then return end
  if old then old[run.id] = false end
  if new then new[run.id] = run.orphaned and AT_ONCE or context.now end
end

-- A run that has settled, or has ceased to be settled. Its key may have expired, and belong to another run by now.
function retention.update_key(run)
  local head = run.head
  local stored = redis.call('GET', creating.submit_key(run.plan, head.key))
  if stored and string.sub(stored, 1, #run.id + 1) == run.id .. ' ' then
    local index = writes.sorted_set(context.prefix .. Key.EXPIRY_KEYS)
    index[run.plan.name .. ':' .. head.key] = head.settled and context.now or false
  end
end

-- A step may have too many children to let go in one call, so a timer does that.
function retention.drop_step(run, step)
  if step.map then writes.command('UNLINK', units.items_key(run, step.name), maps.waiting_key(run, step.name)) end
  if step.has_children then timers.set('orphan|' .. run.id .. '|' .. step.name, context.now) end
end

function retention.expire(id)
  local run = runs.load(id)
  if not run or not run.was_expiring or run.changed then return end
  for _, name in ipairs(run.plan.steps_with_keys) do retention.drop_step(run, run.plan.steps[name]) end
  runs.index(run.plan, run.head.status)[id], retention.index_for(run.head.status)[id] = false, false
  local key = run.key
  writes.command('UNLINK', key, key .. RunKey.HISTORY, key .. RunKey.JOURNALS, key .. RunKey.QUESTIONS,
    key .. RunKey.ANSWERS)
  context.runs[id] = false
end

local function expire_key(name)
  writes.command('DEL', context.prefix .. Key.SUBMIT_KEY .. name)
end

-- Each index, with what deletes a member, and the latest end that is due.
function retention.indexes()
  local config, found = context.config, {}
  if context.now < config.spare_until then return found end
  local function add(key, keep, expire)
    found[#found + 1] = {key = context.prefix .. key, expire = expire, due = math.max(context.now - keep, AT_ONCE)}
  end
  add(Key.EXPIRY_COMPLETED, config.keep_completed, retention.expire)
  add(Key.EXPIRY_OTHER, config.keep_other, retention.expire)
  add(Key.EXPIRY_KEYS, config.keep_keys, expire_key)
  return found
end

return retention
