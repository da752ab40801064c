-- Drops messages of a queue that has neither ready work nor a worker.
--
-- In:  queue.
local messages = require('messages')
local queues = require('queues')

return function(args)
  for _, name in ipairs(queues.names()) do
    if select(2, queues.parse(name)) == args[2] then return end
  end
  for priority in pairs(Const.KOMBU_LEVELS) do messages.drop_unneeded(args[2] .. ':' .. priority) end
end
