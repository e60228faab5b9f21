-- Shared by the scripts that work on one entry, KEYS[1]. Offsets are text, since Redis is slow to format a number.
local key = KEYS[1]
local LEASE_OFFSET = '40'

local kind = redis.call('TYPE', key).ok

-- A write leaves a mark in place of a body. read finds it in any generation, and sets these while it lasts.
local mark, markLeft = '', 0

-- Returns the entry's head, unless it is foreign or older than the generation.
local function read(generation)
  if kind ~= 'string' then return nil end
  local s = redis.call('GETRANGE', key, '0', '107')
  if #s < 71 or not string.find(string.sub(s, 1, 71), '^tc1%d+$') then return nil end
  local bodyStart = string.sub(s, 72)
  local markEnd = #bodyStart == 16 and tonumber(string.match(bodyStart, '^ms1(%d+)$') or '')
  if markEnd and markEnd > now then mark, markLeft = bodyStart, markEnd - now end
  if tonumber(string.sub(s, 4, 19)) < tonumber(generation) then return nil end
  return {
    version = string.sub(s, 20, 40),
    leaseID = string.sub(s, 41, 58),
    deadline = tonumber(string.sub(s, 59, 71)),
    bodyStart = markEnd and '' or bodyStart,
  }
end

local function below(a, b)
  local highA, highB = tonumber(string.sub(a, 1, 10)), tonumber(string.sub(b, 1, 10))
  if highA ~= highB then return highA < highB end
  return tonumber(string.sub(a, 11)) < tonumber(string.sub(b, 11))
end

local function lastsFor(ms)
  local ttl = redis.call('PTTL', key)
  return ttl == -1 or ttl >= tonumber(ms)
end

-- Puts a head in place of whatever the key holds, and returns Redis's error if that only deleted it.
-- Deleting first will not do: while its slot migrates, a key cannot be made again.
local function replace(newHead, ms)
  -- After one write, a full Redis lets a script go on, and this SET only shrinks the key.
  if kind ~= 'none' then redis.call('PEXPIRE', key, ms) end
  local stored = redis.pcall('SET', key, newHead, 'PX', ms)
  if not (type(stored) == 'table' and stored.err) then return nil end
  if kind ~= 'none' then redis.call('DEL', key) end
  return stored
end

local function release(r)
  if r.bodyStart == '' and r.version == NO_VERSION and mark == '' then
    redis.call('DEL', key)
  elseif type(redis.pcall('SETRANGE', key, LEASE_OFFSET, NO_LEASE)) == 'table' then
    redis.call('PEXPIRE', key, 0, 'GT') -- changes nothing, but a full Redis counts it as a write
    redis.call('SETRANGE', key, LEASE_OFFSET, NO_LEASE)
  end
end
