-- Stores the entries of those KEYS that hold their lease and no mark. Returns 's' or '-' for each key.
-- Each has the five arguments of fill.lua.
local MARK_OFFSET, TOKEN_END = 19, 57

local verdicts = {}
for i, k in ipairs(KEYS) do
  local token, generation, mark, ttl, body = unpack(ARGV, 5 * i - 4, 5 * i)
  local set
  if redis.pcall('GETRANGE', k, MARK_OFFSET, TOKEN_END) == NO_MARK .. token then
    local record = head(generation, mark == '' and NO_MARK or mark, NO_LEASE) .. body
    if ttl == '0' then
      set = redis.pcall('SET', k, record)
    else
      set = redis.pcall('SET', k, record, 'PX', ttl)
    end
  end
  verdicts[i] = set and set.ok and 's' or '-'
end
return table.concat(verdicts)
