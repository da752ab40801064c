-- Taking work back from a process that is slow, gone or cut off.

local RECOVERY_BATCH = 200

-- The id of the message that a list gives out next, if it is one of Onward's; and whether there is any item.
local function oldest_message(list)
  local item = call('LINDEX', list, -1)
  return item and string.match(item, '"id": ?"([^":]+:%l+:[%d-]+)"'), item and true
end

-- release: puts a process's held work back in its queues.
transition('release', function(args)
  release_held(args[2])
end)

-- seize: lists the attempts of a hold so that the coordinator can settle them in its place.
--
-- In:  worker, hold, and "all", or the first and last serial to take while the process lives on.
-- Out: the time, how many attempts the process had when it was seized, and some of them. Once there are none,
--      the hold is gone.
transition('seize', function(args)
  local hold, whole = args[3], args[4] == 'all'
  local hold_key = P .. 'hold:' .. hold
  local first, last = tonumber(args[4]) or 0, tonumber(args[5]) or math.huge
  local entries = running_in(hold, function(serial) return serial >= first and serial <= last end)
  local places, permits = {}, {}
  for _, entry in ipairs(entries) do
    local at = locate(entry.ref)
    if owns(at, hold, entry.serial) then
      places[#places + 1] = at
      if #places == RECOVERY_BATCH then break end
    else
      permits[#permits + 1] = disown(hold_key, entry.serial, true) or nil
    end
  end
  local reply = {NOW, tonumber(call('HGET', hold_key, 'crowd')) or #entries}
  for _, at in ipairs(places) do reply[#reply + 1] = {at.ref, at.run.packed_head, pack(at.unit), false} end
  for _, permit in ipairs(permits) do return_permit(permit) end
  if whole then
    release_held(hold)
    if #places > 0 then
      call('HSET', hold_key, 'seq', -1, 'crowd', reply[2])
    else
      call('DEL', hold_key)
      call('SREM', P .. 'holds:' .. args[2], hold)
    end
  end
  flush()
  return reply
end)

-- recover: settles attempts in the place of the process that held them.
--
-- In:  hold, then the arguments of each settlement.
-- Out: the ids of the runs that need a decision.
transition('recover', function(args)
  for i = 3, #args, SETTLEMENT do settle(args[2], P .. 'hold:' .. args[2], args, i) end
  return flush(true) or {}
end)

-- resend: pushes unclaimed messages to the front: those of a chord that could not be published, and those that
-- wait in a worker.
transition('resend', function(args)
  for i = 2, #args do
    if call('EXISTS', P .. 'message:' .. args[i]) == 1 then push(lane_of_message(args[i]), args[i], true) end
  end
end)

-- trim: drops claimed messages from the front of a lane that no worker pops.
transition('trim', function(args)
  local list = kombu_list(args[2])
  for _ = 1, RECOVERY_BATCH do
    local id = oldest_message(list)
    if not id or call('EXISTS', P .. 'message:' .. id) == 1 then return end
    call('RPOP', list)
  end
end)
