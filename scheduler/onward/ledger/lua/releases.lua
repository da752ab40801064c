-- Which release each live worker has. When the set of them changes, a worker works out what is now in force.
local context = require('context')

local releases = {}
local call = redis.call

function releases.note_change()
  call('HINCRBY', context.prefix .. Key.CONFIG, 'release_changes', 1)
end

-- A worker has left, or its lease has run out.
function releases.leave(worker)
  local key = context.prefix .. Key.WORKER_RELEASES
  local release = call('HGET', key, worker)
  if not release then return end
  call('HDEL', key, worker)
  for _, other in ipairs(call('HVALS', key)) do
    if other == release then return end
  end
  releases.note_change()
end

-- Whether the worker's release is known, and whether a change is still to be acted on.
function releases.standing(worker)
  return call('HEXISTS', context.prefix .. Key.WORKER_RELEASES, worker) == 1,
    call('HEXISTS', context.prefix .. Key.CONFIG, 'release_changes') == 1
end

return releases
