-- Adds records to the journal KEYS[1], and then removes the oldest of each class that has too many.
-- ARGV has the number of classes, each class with its limit, and each record's id and text and whether it is provisional.
local journal, firstRecord = KEYS[1], 2 + 2 * ARGV[1]

-- A script that starts by deleting may go on when Redis is full, and the limits bound what this one adds.
if redis.call('TYPE', journal).ok == 'hash' then redis.call('HDEL', journal, '') else redis.call('DEL', journal) end

for i = firstRecord, #ARGV, 3 do
  if ARGV[i + 2] == '0' or not redis.call('HGET', journal, ARGV[i]) then redis.call('HSET', journal, ARGV[i], ARGV[i + 1]) end
end

local function timeOf(id) return tonumber(string.sub(id, 2, 17)) or 0 end
local all = redis.call('HGETALL', journal)
for class = 2, firstRecord - 1, 2 do
  local ids = {}
  for i = 1, #all, 2 do
    if string.sub(all[i], 1, 1) == ARGV[class] then ids[#ids + 1] = all[i] end
  end
  table.sort(ids, function(a, b) return timeOf(a) < timeOf(b) end)
  for i = 1, #ids - ARGV[class + 1] do redis.call('HDEL', journal, ids[i]) end
end
return 1
