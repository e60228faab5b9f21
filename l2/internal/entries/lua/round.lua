-- Works on the rounds of one key, the hash KEYS[1]. Each action first notes that the asker has asked at its tick.
--   ask    returns 'u' if rounds are of no use, 'e<tick> <body>' for a result that answers a question no older
--          than wanted, 'b' while a round is under way, and otherwise '-'.
--   begin  returns 'l<round>', or 'b' while a round is under way.
--   end    ends a round, and keeps its body unless that is empty.
local key, action, asker, tick = KEYS[1], ARGV[1], 'asked:' .. ARGV[2], tonumber(ARGV[3])
local LIFE, LONGEST_ROUND = 2000, 60000
-- After MAX_EMPTY rounds in a row without a result, waiting for another would only delay the asker's own load.
local MAX_EMPTY, MAX_OPEN, MAX_ROUNDS = 2, 16, 10000

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local kind = redis.call('TYPE', key).ok
if kind ~= 'none' and (kind ~= 'hash' or redis.call('PTTL', key) < 0) then redis.call('DEL', key) end
local function digits(n) return string.format('%.0f', n) end

local fields = redis.call('HMGET', key, 'count', 'deadline', 'empty', 'last', asker)
local count, deadline = tonumber(fields[1]) or 0, tonumber(fields[2]) or 0
local empty, last, asked = tonumber(fields[3]) or 0, tonumber(fields[4]) or 0, fields[5] or ''
local running = deadline > now and deadline <= now + LONGEST_ROUND
if action == 'ask' and empty >= MAX_EMPTY then return 'u' end -- until the hash expires
if action == 'begin' and not running and count >= MAX_ROUNDS then -- this sheds the fields of askers that have gone
  redis.call('DEL', key)
  count, last, asked = 0, 0, ''
end

-- A question is the count of rounds when it was asked, and its tick. Every later round answers it.
local answered, open = nil, {}
for before, at in string.gmatch(asked, '(%d+):(%d+)') do
  before = tonumber(before)
  if before < last then
    answered = {before, at}
  elseif before >= count then
    tick = math.max(tick, tonumber(at))
  elseif #open < MAX_OPEN then
    open[#open + 1] = digits(before) .. ':' .. at
  end
end
if answered then table.insert(open, 1, digits(answered[1]) .. ':' .. answered[2]) end
open[#open + 1] = digits(count) .. ':' .. digits(tick)
redis.call('HSET', key, asker, table.concat(open, ' '))
redis.call('PEXPIRE', key, LIFE)

if action == 'ask' then
  local wanted = tonumber(ARGV[4])
  local body = answered and tonumber(answered[2]) >= wanted and redis.call('HGET', key, 'body')
  if body then return 'e' .. answered[2] .. ' ' .. body end
  return running and 'b' or '-'
end

if action == 'begin' then
  local nonce, ms = ARGV[4], tonumber(ARGV[5])
  if running then -- a request whose reply was lost is sent again, and then finds its own round
    local id = redis.call('HGET', key, 'id:' .. digits(count)) or ''
    return string.sub(id, 1, #nonce) == nonce and 'l' .. digits(count) .. ' ' .. id or 'b'
  end
  local number, id = digits(count + 1), nonce .. time[2]
  redis.call('HSET', key, 'count', number, 'deadline', digits(now + ms), 'id:' .. number, id)
  return 'l' .. number .. ' ' .. id
end

-- The id shows that this is the round that began here, and not one of that number before an expiry or a failover.
local number, id = string.match(ARGV[4], '^(%d+) (%d+)$')
local body = ARGV[5]
if not number or redis.call('HGET', key, 'id:' .. number) ~= id then return 'v' end
redis.call('HDEL', key, 'id:' .. number)
if tonumber(number) == count then redis.call('HSET', key, 'deadline', 0) end
if body == '' then
  redis.call('HSET', key, 'empty', empty + 1)
elseif tonumber(number) > last then
  redis.call('HSET', key, 'empty', 0, 'last', number, 'body', body)
end
return 's'
