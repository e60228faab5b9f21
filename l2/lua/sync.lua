-- An instance's heartbeat: it is counted, merges its switches, declares its caches, and learns the shared state.
local memberMs, knownCount = tonumber(ARGV[FIRST_ARG]), tonumber(ARGV[FIRST_ARG + 1])
local secret, disputeMs = ARGV[FIRST_ARG + 2], tonumber(ARGV[FIRST_ARG + 3])
local FIRST_CACHE = FIRST_ARG + 5
local firstSwitch = FIRST_CACHE + tonumber(ARGV[FIRST_ARG + 4])

-- A heartbeat that timed out can arrive after its instance has left.
if redis.pcall('GET', KEYS[6]) == '1' then return {} end

if emptied then
  beginEpoch((epoch or tipId ~= '') and 'evicted' or 'empty')
elseif epoch < knownEpoch then
  beginEpoch('epoch', true)
end

expect(members, 'zset')
redis.call('ZREMRANGEBYSCORE', members, '-inf', digits(now))
local joined = isMember(instance) and redis.call('ZADD', members, digits(now + memberMs), instance) == 1
joined = (tonumber(redis.call('HGET', roster, instance) or '') or 0) <= now or joined
redis.call('HSET', roster, instance, digits(now + memberMs))
local count = redis.call('ZCARD', members)

-- The roster names the members and the invalidators. It is listed only if the caller's copy may be out of date.
local names = {}
if joined or count ~= knownCount then
  local all = redis.call('HGETALL', roster)
  for i = 1, #all, 2 do
    if (tonumber(all[i + 1]) or 0) > now then names[#names + 1] = all[i] else redis.call('HDEL', roster, all[i]) end
  end
end

if recovery ~= '' and now > (tonumber(string.match(recovery, '^%d+ %S+ (%d+)') or '') or 0) then
  abandonRecovery('absent')
end

-- A switch is a 16-digit stamp and its setting. The later stamp wins.
local function stamp(switch) return tonumber(string.sub(switch or '', 1, 16)) or 0 end
local switched = false
for i = firstSwitch, #ARGV, 2 do
  if stamp(ARGV[i + 1]) > stamp(redis.call('HGET', meta, ARGV[i])) then
    redis.call('HSET', meta, ARGV[i], ARGV[i + 1])
    switched = true
  end
end
if joined or switched then announce('w', not joined and 'why', 'switch') end
declare(FIRST_CACHE, firstSwitch - 1, disputeMs)
noteTip()

-- Few reads need the record of invalidated tags, and a Redis that evicts would take it for unused.
redis.pcall('HGET', KEYS[5], 'floor')

if not redis.call('HGET', meta, 'secret1') then redis.call('HSET', meta, 'secret1', secret) end

-- An invalidator waits until a member has read of its joining.
local found, cursor = standings(), string.match(checkpoints, '^%d+%-%d+')
if knownCount < 0 and cursor and isMember(instance) and string.sub(found, 1, 1) == 'k' then
  local heard = string.match(redis.call('HGET', meta, 'heard1') or '', '^%d+%-%d+$')
  if not heard or before(heard, cursor) or before(tipId, heard) then redis.call('HSET', meta, 'heard1', cursor) end
end

local reply = {digits(epoch), digits(rewound), server, found, tipId, tipMessage, digits(now), digits(count), table.concat(names, ' ')}
for _, field in ipairs(redis.call('HGETALL', meta)) do reply[#reply + 1] = field end
return reply
