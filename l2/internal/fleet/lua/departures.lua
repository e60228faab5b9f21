-- Edits the records of the instances that have stopped reporting. An edit is a name, the record that the caller last saw and the
-- one to store, where '' is none. It is skipped if the record has changed meanwhile. Each has a key, which says if the instance has left.
-- Returns the time, the revision, and then each name and its record.
local departures, reports, keepMs = KEYS[1], KEYS[2], ARGV[1]

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A first write that needs no memory lets the script go on when Redis is full.
redis.call('PEXPIRE', departures, keepMs)
local kind = redis.call('TYPE', departures).ok
if kind ~= 'hash' and kind ~= 'none' then redis.call('DEL', departures) end

local added = false
for i = 1, #KEYS - 2 do
  local name, from, to, left = ARGV[3 * i - 1], ARGV[3 * i], ARGV[3 * i + 1], KEYS[i + 2]
  if to == '' then
    -- HDEL only tidies, so its failure must not fail the other edits.
    if redis.call('HGET', departures, name) == from then redis.pcall('HDEL', departures, name) end
  elseif (redis.call('HGET', departures, name) or '') == from then
    -- An instance can leave the roster properly although its last report did not get through.
    if redis.pcall('GET', left) == '1' then to = string.gsub(to, '^silent ', 'closed ') end
    redis.call('HSET', departures, name, to)
    added = true
  end
end

-- The revision is kept among the reports, where each instance sees it without a further command.
local revision = redis.call('HGET', reports, 'departed') or ''
if added then
  revision = string.format('%.0f', math.max(now, (tonumber(string.match(revision, '^%d+$') or '') or 0) + 1))
  redis.call('HSET', reports, 'departed', revision)
  redis.call('PEXPIRE', reports, keepMs)
  redis.call('PEXPIRE', departures, keepMs)
end

local reply = redis.call('HGETALL', departures)
table.insert(reply, 1, revision)
table.insert(reply, 1, string.format('%.0f', now))
return reply
