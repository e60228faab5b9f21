-- Takes a whole token, or only the nonce of a request whose reply never came.
local token = ARGV[1]

local r = read(0)
if not r or string.sub(r.token, 1, #token) ~= token then return 'v' end
release(r)
return 'r'
