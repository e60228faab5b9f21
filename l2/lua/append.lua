-- Appends messages. One that starts with "c " clears a cache and gets its generation here.
local last, generation = '', '0'
for i = 6, #ARGV do
  local message = ARGV[i]
  if string.sub(message, 1, 2) == 'c ' then
    local cache = string.sub(message, 3)
    if generation == '0' then generation = newGeneration() end
    -- The log comes first: if it is refused, each retry would clear the fleet again.
    last = announce('c ' .. generation .. ' ' .. cache)
    redis.call('HSET', meta, 'cleared:' .. cache, generation)
  else
    last = announce(message)
  end
end
return {digits(epoch), digits(rewound), server, last, generation}
