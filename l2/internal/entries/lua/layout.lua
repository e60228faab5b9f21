-- Makes the heads of entries. Package entryformat has the layout.
local NO_VERSION = string.rep('0', 21)
local NO_LEASE = string.rep('0', 31)

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function head(generation, version, lease)
  return 'tc1' .. string.rep('0', 16 - #generation) .. generation .. version .. lease
end

-- The server adds to the caller's nonce, so that a copy of the request that
-- arrives late cannot bring a voided lease id back.
local function newLeaseID(nonce)
  return nonce .. string.sub('000000' .. time[2], -6)
end

local function lease(leaseID, ms)
  return leaseID .. string.format('%013.0f', now + tonumber(ms))
end

