-- Dead letters. A stored letter begins with the id of its group.
local context = require('context')
local creating = require('creating')
local plans = require('plans')
local stats = require('stats')
local writes = require('writes')

local letters = {}

function letters.add(run, letter)
  local prefix = context.prefix
  writes.hash(prefix .. Key.LETTERS)[letter.id] = letter.group .. letter.record
  writes.sorted_set(prefix .. Key.LETTERS_BY_TIME)[letter.id] = context.now
  writes.sorted_set(prefix .. Key.LETTER_GROUP .. letter.group)[letter.id] = context.now
  writes.command('SADD', prefix .. Key.LETTER_GROUPS, letter.group)
  stats.count('letters|' .. run.plan.name, 1)
  local digest = context.config.letter_job
  local job = digest and plans.get(digest)
  if job and job.name ~= run.plan.name then
    creating.create_run(letter.notice, job, digest, '{"letter_id":"' .. letter.id .. '"}', {})
  end
end

-- Letters are removed before any is added in the same call.
function letters.remove(id)
  local prefix = context.prefix
  local stored = writes.read(prefix .. Key.LETTERS, id)
  if not stored then return end
  local group = string.sub(stored, 1, Const.LETTER_GROUP_LENGTH)
  local members, left = writes.sorted_set(prefix .. Key.LETTER_GROUP .. group), 0
  writes.hash(prefix .. Key.LETTERS)[id], members[id] = false, false
  writes.sorted_set(prefix .. Key.LETTERS_BY_TIME)[id] = false
  for _ in pairs(members) do left = left - 1 end
  if left + redis.call('ZCARD', prefix .. Key.LETTER_GROUP .. group) <= 0 then
    writes.command('SREM', prefix .. Key.LETTER_GROUPS, group)
  end
end

return letters
