-- Takes a whole lease id, or only the nonce of a request whose reply never came.
local leaseID = ARGV[1]

local r = read(0)
if not r or string.sub(r.leaseID, 1, #leaseID) ~= leaseID then return 'v' end
release(r)
return 'r'
