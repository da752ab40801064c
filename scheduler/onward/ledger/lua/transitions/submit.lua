-- Stores runs, puts their first steps in the ready lists, and wakes a worker.
--
-- In:  plan digest, options, then for each run: id, key or "", input digest, input.
-- Out: "NO_PLAN" if the plan must be registered first. Else a list with a row for each key that was used before:
--      the run's position, the id it had then, and whether the input was the same. If one differs, nothing is stored.
local context = require('context')
local creating = require('creating')
local evictions = require('evictions')
local finish = require('finish')
local plans = require('plans')
local writes = require('writes')

local call = redis.call
local FIRST_RUN = 4

return function(args)
  evictions.refuse()
  local digest, prefix = args[2], context.prefix
  local plan = call('HEXISTS', prefix .. Key.LUA_PLANS, digest) == 1 and plans.get(digest)
  if not plan then return Reply.NO_PLAN end
  local options, repeated = args[3] == '' and {} or cmsgpack.unpack(args[3]), {}
  local differs = false
  for i = FIRST_RUN, #args, 4 do
    local id, key, input_digest = args[i], args[i + 1] ~= '' and args[i + 1] or nil, args[i + 2]
    local used = key and call('GET', creating.submit_key(plan, key))
    if used then
      local first_id, first_digest = string.match(used, '^(%S+) (%S+)$')
      differs = differs or first_digest ~= input_digest
      repeated[#repeated + 1] = {(i - FIRST_RUN) / 4, first_id, first_digest == input_digest and 1 or 0}
    elseif call('EXISTS', prefix .. Key.RUN .. id) == 0 then
      options.key = key
      if key then writes.command('SET', creating.submit_key(plan, key), id .. ' ' .. input_digest) end
      creating.create_run(id, plan, digest, args[i + 3], options)
    end
  end
  if differs then return repeated end
  finish.write()
  return repeated
end
