-- Appends writes, and first changes their entries where these are on this server.
-- A write is a message, a version, the number of arguments for invalidate, and those. A number of 0
-- stands for DEL, 1 for leaveMark, and -1 for no entry. A message that starts with "c " clears a cache and gets its generation here,
-- as do a tag and a key of a source. Other parts define invalidate, whose 'o' keeps an outdated write
-- out of the log, and leaveMark, tagFloor, noteTag, isSource, noteKey and clearDisputed.

-- The caller must be on the roster and know the epoch, and Redis must still have its last append. Otherwise it needs a heartbeat.
local lapse = tonumber(redis.call('HGET', roster, instance) or '') or 0
if emptied or epoch ~= knownEpoch or lapse <= now or verdicts() == 'l' then return {} end

local outcomes, generation, entries, i = {}, '0', 5, FIRST_ARG
local floor, previous, tagged = nil, '0', false
local function beginGeneration()
  if generation ~= '0' then return end
  previous = digits(topGeneration())
  generation = newGeneration()
end
local function beginTagging()
  if not floor then floor = tagFloor() end
  beginGeneration()
end
while i <= #ARGV do
  local message, version, count = ARGV[i], ARGV[i + 1], tonumber(ARGV[i + 2])
  local outcome = 'd'
  if count >= 0 then entries = entries + 1 end
  if count == 0 then
    redis.call('DEL', KEYS[entries])
  elseif count == 1 then
    leaveMark(KEYS[entries], ARGV[i + 3], now)
  elseif count > 1 then
    outcome = invalidate({KEYS[entries]}, {unpack(ARGV, i + 3, i + 2 + count)})
  end
  local cache, keyAt = string.match(message, '^k %S+ (%S+) ()')
  if not cache then
    beginGeneration()
    clear(string.sub(message, 3), generation)
  elseif cache == '#tags1' then
    beginTagging()
    announce(message, 'g', generation)
    tagged = true
    noteTag(string.sub(message, keyAt), generation)
  elseif outcome ~= 'o' and isSource(cache) then
    beginTagging()
    announce(message, version ~= '' and 'v', version, generation)
    noteKey(cache, string.sub(message, keyAt), generation)
  elseif outcome ~= 'o' then
    announce(message, version ~= '' and 'v', version)
  end
  outcomes[#outcomes + 1] = outcome
  i = i + 3 + math.max(count, 0)
end
if tagged then redis.call('HSET', meta, 'tagged1', generation) end
clearDisputed()
noteTip()

local reply = {server, tipId, tipMessage, generation, replaced, previous}
for _, outcome in ipairs(outcomes) do reply[#reply + 1] = outcome end
return reply
