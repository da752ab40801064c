-- Celery messages. They carry no work: each tells one process to take from the ready lists, so one that is lost,
-- late or doubled does no harm. A lane is a queue at one priority, written "queue:priority".
local context = require('context')
local writes = require('writes')

local messages = {}
local call, format = redis.call, string.format
local LEVELS, LIST_SUFFIXES, WAKE_LEVEL = Const.KOMBU_LEVELS, Const.KOMBU_LIST_SUFFIXES, Const.KOMBU_WAKE_LEVEL
local sent = 0

local function route(lane)
  local queue, priority = string.match(lane, '^(.+):(%l+)$')
  return context.prefix .. Key.CELERY_QUEUE .. queue, LEVELS[priority]
end

local function list_of(queue, level)
  return queue .. LIST_SUFFIXES[level]
end

-- A delivery tag must be new each time. It begins with the time that the message counts as sent.
local function new_tag(time)
  sent = sent + 1
  return format('%d-%d', time or context.now, sent)
end

local function time_of(message)
  return tonumber(string.match(message, Const.MESSAGE_TIME_PATTERN))
end

-- Sees to it that a message waits for this lane.
--
-- It normally waits in a list of its own, below every priority, so that `others_wait` can overlook it. Behind
-- ordinary Celery tasks it takes its place in their list instead, or a backlog of them would starve the lane.
function messages.wake(lane)
  local queue, level = route(lane)
  local newest = call('LINDEX', list_of(queue, level), 0)
  if not newest then level, newest = WAKE_LEVEL, call('LINDEX', list_of(queue, WAKE_LEVEL), 0) end
  if newest and time_of(newest) then return end
  local tag = new_tag()
  call('LPUSH', list_of(queue, level), format(Const.WAKE_MESSAGE, tag, level, tag, queue))
end

-- A chord's id is the id of its body's task.
local function chord_id(join_ref)
  return (string.gsub(join_ref, '|', '.')) .. '.join'
end

function messages.send_headers(lane, join_ref, count)
  local queue, level = route(lane)
  local chord = chord_id(join_ref)
  for index = 0, count - 1 do
    local tag = new_tag()
    call('LPUSH', list_of(queue, level), format(Const.HEADER_MESSAGE, chord, tag, chord, index, level, tag, queue))
  end
end

-- `entry` is the join's entry in its lane's list of joins. A body that is sent `again` keeps its place in time.
function messages.send_body(lane, entry, again)
  local queue, level = route(lane)
  local time, ref = string.match(entry, '^(%d+) (.+)$')
  local message = format(Const.BODY_MESSAGE, lane .. ' ' .. entry, chord_id(ref), level, new_tag(tonumber(time)), queue)
  writes.command(again and 'RPUSH' or 'LPUSH', list_of(queue, level), message)
end

-- Every message for the lane that was sent before this time has left its list.
function messages.delivered_before(lane)
  local oldest = call('LINDEX', list_of(route(lane)), -1)
  if not oldest then return context.now end
  return time_of(oldest) or 0
end

-- The lists of these queues that hold anything but a plain wake-up: headers, bodies and ordinary Celery tasks.
function messages.lists_of(queues)
  local found = {}
  for queue in pairs(queues) do
    for _, level in pairs(LEVELS) do found[#found + 1] = list_of(context.prefix .. Key.CELERY_QUEUE .. queue, level) end
  end
  return found
end

function messages.others_wait(lists)
  return lists[1] ~= nil and call('EXISTS', unpack(lists)) > 0
end

-- Drops some of the oldest messages of a lane that has neither work nor a worker.
function messages.drop_unneeded(lane)
  local queue, level = route(lane)
  for _, list in ipairs({list_of(queue, level), list_of(queue, WAKE_LEVEL)}) do
    for _ = 1, 1000 do
      if not time_of(call('LINDEX', list, -1) or '') then break end
      call('RPOP', list)
    end
  end
end

return messages
