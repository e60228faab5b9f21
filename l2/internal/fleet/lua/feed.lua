-- Stores a feed's report in the shared state, unless the one there was made within the given time of it.
local meta, field, made, report, spareMs = KEYS[1], ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])

-- Only a heartbeat creates the state, since it has to begin an epoch then.
if redis.call('TYPE', meta).ok ~= 'hash' then return 0 end
local last = tonumber(string.match(redis.call('HGET', meta, field) or '', '^%d+') or '') or 0
if math.abs(tonumber(made) - last) < spareMs then return 0 end
-- A first write that needs no memory lets the script go on when Redis is full.
redis.call('HDEL', meta, field)
return redis.call('HSET', meta, field, made .. ' ' .. report)
