-- An instance's heartbeat: it is counted, merges its switches, and learns the shared state.
local members = KEYS[3]
local instance, memberMs, start, cursor = ARGV[6], tonumber(ARGV[7]), ARGV[8], ARGV[9]

local now = time[1] * 1000 + math.floor(time[2] / 1000)
expect(members, 'zset')
redis.call('ZREMRANGEBYSCORE', members, '-inf', digits(now))
local news = redis.call('ZADD', members, digits(now + memberMs), instance) == 1

-- A switch is a 16-digit stamp and its setting. The later stamp wins.
local function stamp(switch) return tonumber(string.sub(switch or '', 1, 16)) or 0 end
for i = 10, #ARGV, 2 do
  if stamp(ARGV[i + 1]) > stamp(redis.call('HGET', meta, ARGV[i])) then
    redis.call('HSET', meta, ARGV[i], ARGV[i + 1])
    news = true
  end
end
if news then announce('w') end

-- After a gap, reading resumes with whatever is left behind the cursor.
local resume = ''
if start == '' or missing[start] or missing[cursor] then
  local left = cursor ~= '' and redis.call('XRANGE', log, cursor, '+', 'COUNT', 1) or {}
  resume = (left[1] or redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1])[1]
end

local reply = {digits(epoch), digits(rewound), server, resume, digits(redis.call('ZCARD', members))}
for _, field in ipairs(redis.call('HGETALL', meta)) do reply[#reply + 1] = field end
return reply
