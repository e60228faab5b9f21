-- Takes, keeps or frees the lock KEYS[1]. Returns 1 if the caller held it or now does.
local key, action, leaseID, ms = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

-- Whatever is not an expiring string is no lock of ours.
local holder = redis.call('TYPE', key).ok == 'string' and redis.call('PTTL', key) >= 0 and redis.call('GET', key)
if holder ~= leaseID and (holder or action ~= 'take') then return 0 end
if action == 'free' then
  redis.call('DEL', key)
elseif holder then
  redis.call('PEXPIRE', key, ms)
else
  redis.call('SET', key, leaseID, 'PX', ms)
end
return 1
