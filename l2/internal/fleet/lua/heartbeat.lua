-- The fleet's part of a heartbeat: the instance is listed, reports on its outbox, merges its switches and declares its caches.
-- It leaves the number of members in extra, and then the roster's names if the caller may not know them.
local memberMs, knownCount, disputeMs = tonumber(ARGV[FIRST_ARG + 1]), tonumber(ARGV[FIRST_ARG + 2]), tonumber(ARGV[FIRST_ARG + 3])
local answeredAt, hasUnsent = tonumber(ARGV[FIRST_ARG + 4]), ARGV[FIRST_ARG + 5] == '1'
local failingMs, returnMs = tonumber(ARGV[FIRST_ARG + 6]), tonumber(ARGV[FIRST_ARG + 7])
local fullEveryMs = tonumber(ARGV[FIRST_ARG + 8])
local FIRST_CACHE = FIRST_ARG + 10
local firstSwitch = FIRST_CACHE + tonumber(ARGV[FIRST_ARG + 9])

-- A heartbeat that timed out can arrive after its instance has left.
local left = KEYS[7]
if redis.pcall('GET', left) == '1' then noteTip() return {} end

local listedUntil = tonumber(redis.call('HGET', roster, instance) or '') or 0
acknowledge(answeredAt)
noteOutage(listedUntil, memberMs, failingMs, returnMs)
if hasUnsent then awaitUnsent(now) end
saveAwaited()

expect(members, 'zset')
redis.call('ZREMRANGEBYSCORE', members, '-inf', digits(now))
-- Short heartbeats renew only the roster, so the member is counted for as long as the last of them may keep it there.
local joined = isMember(instance) and redis.call('ZADD', members, digits(now + fullEveryMs + memberMs), instance) == 1
joined = listedUntil <= now or joined
redis.call('HSET', roster, instance, digits(now + memberMs))
local count = redis.call('ZCARD', members)

local names = {}
if joined or count ~= knownCount then
  -- HDEL only tidies, so its failure must not fail the heartbeat.
  local all = redis.call('HGETALL', roster)
  for i = 1, #all, 2 do
    if (tonumber(all[i + 1]) or 0) > now then names[#names + 1] = all[i] else redis.pcall('HDEL', roster, all[i]) end
  end
end
extra = digits(count) .. ' ' .. table.concat(names, ' ')

-- A switch is the time at which it was set, in 16 digits, and its setting. The later one wins.
local function setAt(switch) return tonumber(string.sub(switch or '', 1, 16)) or 0 end
local switched = false
for i = firstSwitch, #ARGV, 2 do
  if setAt(ARGV[i + 1]) > setAt(redis.call('HGET', meta, ARGV[i])) then
    redis.call('HSET', meta, ARGV[i], ARGV[i + 1])
    switched = true
  end
end
if joined or switched then announce('w', not joined and 'why', 'switch') end
declare(FIRST_CACHE, firstSwitch - 1, disputeMs)

-- An invalidator waits until a member has read of its joining, so members note how far they have read while there is one.
local cursor = string.match(positions, '^%d+%-%d+')
if knownCount < 0 and cursor and isMember(instance) and verdict(string.match(positions, '^%S+')) == 'k' then
  local heard = string.match(redis.call('HGET', meta, 'heard1') or '', '^%d+%-%d+$')
  if not heard or before(heard, cursor) or before(tipId, heard) then redis.call('HSET', meta, 'heard1', cursor) end
end
