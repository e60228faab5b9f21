local leaseID, ms = ARGV[1], ARGV[2]

local r = read(0)
if not r or r.leaseID ~= leaseID then return 'v' end
redis.call('SETRANGE', key, LEASE_OFFSET, lease(leaseID, ms))
if not lastsFor(ms) then redis.call('PEXPIRE', key, ms) end
return 'l'
