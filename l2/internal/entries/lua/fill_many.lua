-- Stores the entries of those keys that hold the given lease and no version. Returns 's' or '-' for each key.
-- After the lease id, each key has two arguments: its whole entry, and its ttl as in fill.lua.
local VERSION_OFFSET, LEASE_ID_END = '19', '57'
local NO_VERSION = string.rep('0', 21)
local leased = NO_VERSION .. ARGV[skip + 1]

for i = 1, count do
  local key, entry, ttl = keys[i], ARGV[skip + 2 * i], ARGV[skip + 2 * i + 1]
  local set
  if try('GETRANGE', key, VERSION_OFFSET, LEASE_ID_END) == leased then
    if ttl == '0' then
      set = try('SET', key, entry)
    else
      set = try('SET', key, entry, 'PX', ttl)
    end
  end
  verdicts[i] = set and set.ok and 's' or '-'
end
return table.concat(verdicts)
