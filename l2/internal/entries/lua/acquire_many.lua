-- Takes the leases of those KEYS that do not exist. Returns the lease id, then 'l' or '-' for each key.
local generation, nonce, ms = ARGV[1], ARGV[2], ARGV[3]

local leaseID = newLeaseID(nonce)
local bare = head(generation, NO_VERSION, lease(leaseID, ms))
local verdicts = {}
for i, k in ipairs(KEYS) do
  local set = redis.pcall('SET', k, bare, 'NX', 'PX', ms)
  verdicts[i] = set and set.ok and 'l' or '-'
end
return leaseID .. table.concat(verdicts)
