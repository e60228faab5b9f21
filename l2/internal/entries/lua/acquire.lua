-- Takes the lease, unless there is an entry that the caller has not seen or a live lease.
-- Of a long entry it returns the start, up to the offset last. With an ms of 0 it only looks.
-- A lease's id is followed by a space and the milliseconds that are left of the key's mark.
local generation, nonce, ms, seen, last = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local LONGEST_LEASE = 60000

local r = read(generation)
if r and r.bodyStart ~= '' and r.bodyStart ~= seen then
  return 'e' .. redis.call('GETRANGE', key, 0, last)
end
local left = string.format(' %.0f', markLeft)
if r and r.deadline > now and r.deadline <= now + LONGEST_LEASE then
  if string.sub(r.leaseID, 1, #nonce) == nonce then return 'l' .. r.leaseID .. left end
  return 'b' .. r.leaseID .. left
end

-- A lookup takes an empty string for no key, so the reader learns of it here.
if not r and kind == 'string' and redis.call('GETRANGE', key, 0, 0) == '' then
  redis.call('DEL', key)
  return 'c'
end

if ms == '0' then return '-' end
local leaseID = newLeaseID(nonce)
-- An entry about to expire is replaced, or leases would keep its version alive for ever.
if r and lastsFor(ms) then
  redis.call('SETRANGE', key, LEASE_OFFSET, lease(leaseID, ms))
else
  redis.call('SET', key, head(generation, NO_VERSION, lease(leaseID, ms)) .. mark, 'PX', string.format('%.0f', math.max(ms, markLeft)))
end
return 'l' .. leaseID .. left
