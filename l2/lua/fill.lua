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
local stored
if ttl == '0' then
  stored = redis.pcall('SET', key, record)
else
  stored = redis.pcall('SET', key, record, 'PX', ttl)
end
if not (type(stored) == 'table' and stored.err) then return 's' end

-- A full Redis refused it. The lease must end all the same, and the mark must stay.
local MIN_MARK_LIFE = 60000
if r.mark == NO_MARK then
  redis.call('DEL', key)
else
  replace(head(generation, r.mark, NO_LEASE), string.format('%.0f', math.max(redis.call('PTTL', key), MIN_MARK_LIFE)))
end
return stored
