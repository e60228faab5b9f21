-- Takes a record whose lease has lapsed, by renewing that lease, so that one instance at a time carries it out.
-- It returns nothing, or the revision, the caches to clear because the body is gone, and the body.
local leaseMs, keepMs = ARGV[2], ARGV[3]
if not head or deadline > now then return {} end

redis.call('PEXPIRE', body, keepMs) -- after one write, a full Redis lets a script go on
setHead(leaseMs, revision, caches)
local reply = {revision, whole and '' or caches}
if redis.call('TYPE', body).ok == 'hash' then
  for _, text in ipairs(redis.call('HGETALL', body)) do reply[#reply + 1] = text end
end
return reply
