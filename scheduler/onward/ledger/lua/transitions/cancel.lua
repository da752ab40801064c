-- Marks a run, after which nothing of its main path starts. "force" cancels a completed child too.
--
-- In:  run id, "force" or "", and an id of the call, which gives a repeated call its first answer.
-- Out: 1 if this call cancelled it, 0 if it had ended or was cancelled before, nil if there is no such run.
local finish = require('finish')
local runs = require('runs')

return function(args)
  local run = runs.load(args[2])
  if not run then return nil end
  local head = run.head
  if head.cancel_id == args[4] then return 1 end
  local final = head.ended and head.status ~= RunStatus.COMPENSATING and head.status ~= RunStatus.WAITING
  if head.cancelled or (final and (args[3] ~= 'force' or head.status == RunStatus.FAILED)) then return 0 end
  head.cancel_id = args[4]
  runs.cancel(run)
  finish.write(true)
  return 1
end
