-- Notes a shed key's digest in KEYS[1], and returns 1 unless it is there already.
local key, digest, ms = KEYS[1], ARGV[1], ARGV[2]

if redis.pcall('GET', key) == digest then return 0 end
redis.call('SET', key, digest, 'PX', ms)
return 1
