-- The end of a transition. Indexes, retention and notices follow from how each run's head has changed, and then
-- everything is written.
local context = require('context')
local limits = require('limits')
local lists = require('lists')
local queues = require('queues')
local retention = require('retention')
local runs = require('runs')
local stats = require('stats')
local timers = require('timers')
local units = require('units')
local waits = require('waits')
local writes = require('writes')

local finish = {}
local CALLER_DECIDES_MS = 1000  -- a worker decides at once, and the sweep steps in only if it died

local function note_settlement(run)
  local head, plan = run.head, run.plan
  if head.settled then
    if head.start_at then timers.cancel('start|' .. run.id) end
    if head.deadline or plan.deadlines then timers.cancel('decide|' .. run.id) end
    if not plan.unlisted then stats.count('runs|' .. plan.name .. '|' .. head.status, 1) end
  end
  if head.key then retention.update_key(run) end
end

local function store_head(run, caller_decides)
  local head, now = run.head, context.now
  if head.status ~= run.was_status then
    if not run.plan.unlisted then
      if run.was_status then runs.index(run.plan, run.was_status)[run.id] = false end
      runs.index(run.plan, head.status)[run.id] = now
    end
    if run.was_status then head.updated = now end
  end
  if head.settled ~= run.was_settled then note_settlement(run) end
  if head.settled or run.was_settled then retention.update(run) end
  if head.watchers and (head.ended ~= run.was_ended or head.settled ~= run.was_settled) then
    for _, watcher in ipairs(head.watchers) do
      writes.command('PUBLISH', context.prefix .. Key.WAITER_CHANNEL .. watcher, run.id)
    end
    head.watchers = nil
  end
  if run.needs_decision then runs.decide_by(run, caller_decides and now + CALLER_DECIDES_MS or now) end
  if run.decide_at and not head.settled then timers.set_no_later('decide|' .. run.id, run.decide_at) end
  -- A time, since a count could be reached by other changes on a server that took over without the latest ones.
  head.revision = math.max((head.revision or 0) + 1, context.now)
  run.fields[Field.HEAD] = head
end

function finish.tell_parents()
  local i, loaded = 0, context.loaded
  while i < #loaded do  -- it grows as parents are loaded
    i = i + 1
    local run = loaded[i]
    local head = run.head
    if head.parent and not run.told_parent then
      local newly_settled = head.settled and not run.was_settled
      if newly_settled or (head.status == RunStatus.WAITING) ~= (run.was_status == RunStatus.WAITING) then
        run.told_parent = newly_settled
        waits.notify(units.find(head.parent))
      end
    end
  end
end

-- Gives the ids of the runs that need a decision, if the caller makes those itself.
function finish.write(caller_decides)
  if context.limits then limits.review_loaded() end
  finish.tell_parents()
  local undecided
  for _, run in ipairs(context.loaded) do
    if run.changed then store_head(run, caller_decides) end
    if run.needs_decision and caller_decides then
      undecided = undecided or {}
      undecided[#undecided + 1] = run.id
    end
  end
  -- Entries and timers are only hints. They are added first and removed last, so a write that fails loses none.
  local has_lists = next(context.lists)
  if has_lists then
    queues.index_and_wake()
    lists.add_entries()
  end
  writes.add_members()
  writes.store_records()
  if has_lists then lists.remove_entries() end
  writes.remove_members()
  if context.notify_at then timers.send_notice() end
  stats.keep()
  return undecided
end

return finish
