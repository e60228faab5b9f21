-- Stores an entry under a lease. A ttl of 0 keeps it for ever.
local leaseID, generation, version, ttl, body = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

local r = read(0)
if not r or r.leaseID ~= leaseID then return 'v' end
if version == '' then
  version = r.version
elseif below(version, r.version) then
  release(r)
  return 'o'
end

local entry = head(generation, version, NO_LEASE) .. body
local stored
if ttl == '0' then
  stored = redis.pcall('SET', key, entry)
else
  stored = redis.pcall('SET', key, entry, 'PX', ttl)
end
if not (type(stored) == 'table' and stored.err) then return 's' end

-- A full Redis refused it. The lease must end all the same, and the version must stay.
local MIN_VERSION_LIFE = 60000
if r.version == NO_VERSION then
  redis.call('DEL', key)
else
  replace(head(generation, r.version, NO_LEASE), string.format('%.0f', math.max(redis.call('PTTL', key), MIN_VERSION_LIFE)))
end
return stored
