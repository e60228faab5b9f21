-- Removes an entry and voids its lease. The newest mark stays for keep ms.
-- With a nonce, the caller gets a new lease. Unless forced, an older mark changes nothing.
local generation, mark, forced, keep, nonce, ms = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]

local r = read(generation)
local newest = r and r.mark or NO_MARK
if mark ~= '' then
  if not below(mark, newest) then
    newest = mark
  elseif forced == '0' then
    return 'o'
  end
end

if nonce == '' and newest == NO_MARK then
  if kind ~= 'none' then redis.call('DEL', key) end
  return 'd'
end

local token = nonce ~= '' and newToken(nonce)
local ttl = (newest ~= NO_MARK and keep ~= '0') and keep or ms
local refusal = replace(head(generation, newest, token and lease(token, ms) or NO_LEASE), ttl)
if token and not refusal then return 'l' .. token end
return 'd'
