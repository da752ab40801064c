-- Deleting runs that have ended.
local context = require('context')
local maps = require('maps')
local runs = require('runs')
local timers = require('timers')
local units = require('units')
local writes = require('writes')

local retention = {}

-- A run is kept while it has a dead letter, and a child for as long as its parent.
function retention.update(run)
  local head = run.head
  local expiring = head.settled and not head.letters and not head.parent
  if expiring and not run.was_expiring then
    local completed = string.sub(head.status, 1, #RunStatus.COMPLETED) == RunStatus.COMPLETED
    local keep = run.orphaned and 0 or completed and context.config.keep_completed or context.config.keep_other
    writes.sorted_set(context.prefix .. Key.EXPIRY)[run.id] = context.now + keep
  elseif run.was_expiring and not expiring then
    writes.sorted_set(context.prefix .. Key.EXPIRY)[run.id] = false
  end
end

-- A step may have too many children to let go in one call, so a timer does that.
function retention.drop_step(run, step)
  if step.map then writes.command('UNLINK', units.items_key(run, step.name), maps.waiting_key(run, step.name)) end
  if step.nested then timers.set('orphan|' .. run.id .. '|' .. step.name, context.now) end
end

function retention.expire(id)
  local run = runs.load(id)
  if not run or not run.was_expiring or run.changed then return end
  for _, name in ipairs(run.plan.steps_with_keys) do retention.drop_step(run, run.plan.steps[name]) end
  runs.index(run.plan, run.head.status)[id] = false
  local key = run.key
  writes.command('UNLINK', key, key .. RunKey.HISTORY, key .. RunKey.MEMOS, key .. RunKey.QUESTIONS,
    key .. RunKey.ANSWERS)
  context.runs[id] = false
end

return retention
