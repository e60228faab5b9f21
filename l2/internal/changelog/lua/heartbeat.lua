-- A heartbeat begins an epoch if Redis has none that can be trusted, lets the other parts do their work, and returns the shared state.
local secret, extra = ARGV[FIRST_ARG], ''

if emptied then
  beginEpoch((epoch or tipId ~= '') and 'evicted' or 'empty')
elseif epoch < knownEpoch then
  beginEpoch('epoch', true)
end
-- OTHER PARTS
noteTip()
if not redis.call('HGET', meta, 'secret1') then redis.call('HSET', meta, 'secret1', secret) end

local reply = {digits(epoch), digits(rewound), server, verdicts(), tipId, tipMessage, digits(now), extra}
for _, field in ipairs(redis.call('HGETALL', meta)) do reply[#reply + 1] = field end
return reply
