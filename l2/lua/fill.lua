-- Stores an entry under a lease. A ttl of 0 keeps it for ever.
local token, generation, mark, ttl, body = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

local r = read(0)
if not r or r.token ~= token then return 'v' end
if mark == '' then
  mark = r.mark
elseif below(mark, r.mark) then
  release(r)
  return 'o'
end

local record = head(generation, mark, NO_LEASE) .. body
if ttl == '0' then
  redis.call('SET', key, record)
else
  redis.call('SET', key, record, 'PX', ttl)
end
return 's'
