-- Removes an entry and voids its lease. The newest version stays for keep ms, and a mark for settle ms.
-- With a nonce, the caller gets a new lease. Unless forced, an older version changes nothing.
local generation, version, forced, keep, nonce, ms, settle = unpack(ARGV)

local r = read(generation)
local newest = r and r.version or NO_VERSION
if version ~= '' then
  if not below(version, newest) then
    newest = version
  elseif forced == '0' then
    return 'o'
  end
end

if nonce == '' and newest == NO_VERSION and settle == '0' then
  if kind ~= 'none' then redis.call('DEL', key) end
  return 'd'
end

local leaseID = nonce ~= '' and newLeaseID(nonce)
local ttl = (newest ~= NO_VERSION and keep ~= '0') and keep or (leaseID or settle == '0') and ms or settle
if tonumber(settle) > tonumber(ttl) then ttl = settle end
local newMark = settle ~= '0' and string.format('ms1%013.0f', now + settle) or ''
local refusal = replace(head(generation, newest, leaseID and lease(leaseID, ms) or NO_LEASE) .. newMark, ttl)
if leaseID and not refusal then return 'l' .. leaseID end
return 'd'
