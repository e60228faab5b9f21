-- Adds a report to the list of hot sets KEYS[1], which keeps the latest few.
local key, report, last, ms = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

local kind = redis.call('TYPE', key).ok
if kind ~= 'list' and kind ~= 'none' then redis.call('DEL', key) end
redis.call('LPUSH', key, report)
redis.call('LTRIM', key, 0, last)
return redis.call('PEXPIRE', key, ms)
