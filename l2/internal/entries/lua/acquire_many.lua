-- Takes the leases of those keys that do not exist. Returns the lease id, then 'l' or '-' for each key.
local generation, nonce, ms = unpack(ARGV, skip + 1, skip + 3)

local leaseID = newLeaseID(nonce)
local bare = head(generation, NO_VERSION, lease(leaseID, ms))
for i = 1, count do
  local set = try('SET', keys[i], bare, 'NX', 'PX', ms)
  verdicts[i] = set and set.ok and 'l' or '-'
end
return leaseID .. table.concat(verdicts)
