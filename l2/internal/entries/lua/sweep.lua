-- Deletes an entry that is older than the generation and would never expire. Returns 1 if it did.
local generation = ARGV[1]

if not read(0) or read(generation) or redis.call('PTTL', key) ~= -1 then return 0 end
return redis.call('DEL', key)
