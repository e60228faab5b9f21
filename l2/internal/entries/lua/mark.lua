-- Removes an entry that has no version, voids its lease, and leaves a mark for ARGV[1] ms.
local time = redis.call('TIME')
leaveMark(KEYS[1], ARGV[1], time[1] * 1000 + math.floor(time[2] / 1000))
return 'd'
