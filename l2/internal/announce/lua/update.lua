-- Brings the caller's own record from the revision base to a later one, and renews its lease. A base of 0 replaces all of it.
-- The arguments end with pairs of a field and its value, where an empty value removes the field.
-- It returns 0 if Redis does not have the base.
local base, newRevision, leaseMs, keepMs, newCaches = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]

-- A request can run twice, or after a later one.
if tonumber(revision) >= tonumber(newRevision) then return (revision == newRevision and whole) and 1 or 0 end

if newCaches == '' then return removeRecord() end
if base ~= '0' and (base ~= revision or not whole) then return 0 end

redis.call('PEXPIRE', body, keepMs) -- after one write, a full Redis lets a script go on
if base == '0' then redis.call('DEL', body) end
for i = 7, #ARGV, 2 do
  if ARGV[i + 1] == '' then redis.call('HDEL', body, ARGV[i]) else redis.call('HSET', body, ARGV[i], ARGV[i + 1]) end
end
redis.call('HSET', body, 'revision', newRevision)
redis.call('PEXPIRE', body, keepMs)
setHead(leaseMs, newRevision, newCaches)
return 1
