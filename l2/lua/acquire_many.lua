-- Takes the leases of those KEYS that do not exist. Returns the token, then 'l' or '-' for each key.
local generation, nonce, ms = ARGV[1], ARGV[2], ARGV[3]

local token = newToken(nonce)
local bare = head(generation, NO_MARK, lease(token, ms))
local verdicts = {}
for i, k in ipairs(KEYS) do
  local set = redis.pcall('SET', k, bare, 'NX', 'PX', ms)
  verdicts[i] = set and set.ok and 'l' or '-'
end
return token .. table.concat(verdicts)
