-- Adds records to KEYS[1], a part of the journal, and then removes the oldest if it has too many.
-- ARGV has the limit, and then each record's id and text and whether it is provisional.
local part, limit = KEYS[1], tonumber(ARGV[1])

-- A script that starts by deleting may go on when Redis is full, and the limit bounds what this one adds.
if redis.call('TYPE', part).ok == 'hash' then redis.call('HDEL', part, '') else redis.call('DEL', part) end

local added = 0
for i = 2, #ARGV, 3 do
  if ARGV[i + 2] == '0' or not redis.call('HGET', part, ARGV[i]) then added = added + redis.call('HSET', part, ARGV[i], ARGV[i + 1]) end
end
if added == 0 then return 0 end

local all, ids = redis.call('HGETALL', part), {}
for i = 1, #all, 2 do ids[#ids + 1] = all[i] end
if #ids > limit then table.sort(ids) end
for i = 1, #ids - limit do redis.call('HDEL', part, ids[i]) end
return added
