-- Stores the entries of those KEYS that hold their lease and no version. Returns 's' or '-' for each key.
-- Each has the five arguments of fill.lua.
local VERSION_OFFSET, LEASE_ID_END = 19, 57

local verdicts = {}
for i, k in ipairs(KEYS) do
  local leaseID, generation, version, ttl, body = unpack(ARGV, 5 * i - 4, 5 * i)
  local set
  if redis.pcall('GETRANGE', k, VERSION_OFFSET, LEASE_ID_END) == NO_VERSION .. leaseID then
    local entry = head(generation, version == '' and NO_VERSION or version, NO_LEASE) .. body
    if ttl == '0' then
      set = redis.pcall('SET', k, entry)
    else
      set = redis.pcall('SET', k, entry, 'PX', ttl)
    end
  end
  verdicts[i] = set and set.ok and 's' or '-'
end
return table.concat(verdicts)
