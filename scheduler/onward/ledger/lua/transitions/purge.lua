-- Deletes runs ahead of their retention.
--
-- In:  flow, status, the latest time at which a run got that status, whether this is a dry run, then the ids.
-- Out: how many are gone; how many stay for being unsettled, for an open letter, and for their parent.
local context = require('context')
local finish = require('finish')
local retention = require('retention')
local runs = require('runs')
local writes = require('writes')

return function(args)
  local flow, status, latest, is_dry = args[2], args[3], tonumber(args[4]), args[5] ~= ''
  local index = writes.sorted_set(context.prefix .. Key.RUN_INDEX .. flow .. ':' .. status)
  local deleted, unsettled, lettered, children = 0, 0, 0, 0
  for i = 6, #args do
    local run = runs.load(args[i])
    local head = run and run.head
    if not run then
      deleted, index[args[i]] = deleted + 1, false  -- this call is a repeat, or the server lost the run
    elseif not head.settled or head.status ~= status or (head.updated or head.created) > latest then
      unsettled = unsettled + 1  -- or it was replayed since the caller chose it
    elseif head.letters then
      lettered = lettered + 1
    elseif head.parent then
      children = children + 1
    else
      deleted = deleted + 1
      retention.expire(run.id)
    end
  end
  if not is_dry then finish.write() end
  return {deleted, unsettled, lettered, children}
end
