-- Lends the part of the budget that some instances leave unused to those that want more.
-- Weights are in thousandths of the equal share. An instance without a record has 1000, so
-- the fleet is within its rate while the records' weights average no more than that.
-- The fleet is calm while nobody wants or holds more, and all divide by the right count. Its instances then report only rarely.
local ledger, members = KEYS[1], KEYS[2]
local instance, serial, held, wanted, count = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local lastSerial, lastAt = tonumber(ARGV[6]), tonumber(ARGV[7])
local loanMs, cutMs = tonumber(ARGV[8]), tonumber(ARGV[9])

local EQUAL, FLOOR, MIN_FALLBACK = 1000, 100, 500
local MAX_ROUND_MS, CALM_ROUND_MS, KEEP_MS = 200, 5000, 60000
-- An instance keeps to a lowered weight for cutMs. What it has given up is lent only for the first
-- backingMs of that, so that the last loan ends before the instance may take its share back.
local backingMs = cutMs - loanMs - 2 * MAX_ROUND_MS

local RECORD = {'serial', 'at', 'grantedAt', 'held', 'wanted', 'count'}
local ROUND = {'at', 'members', 'free', 'fallback', 'level', 'lending', 'unwanted', 'closedUntil'}

local function decode(text, fields)
  local values, n = {}, 0
  for word in string.gmatch(text or '', '%S+') do
    n = n + 1
    if not fields[n] or not string.match(word, '^%-?%d+$') then return nil end
    values[fields[n]] = tonumber(word)
  end
  return n == #fields and values or nil
end

local function encode(values, fields)
  local words = {}
  for i, field in ipairs(fields) do words[i] = string.format('%.0f', values[field]) end
  return table.concat(words, ' ')
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local memberCount = redis.call('ZCARD', members)
local size = math.max(1, memberCount)

-- When the fleet was last calm. An instance with an equal share owed no report until then, so its silence counts from there.
-- One that has not heard of a newcomer gets no such benefit, since it may have been cut off all along.
local calmAt = 0

local function silent(record, at)
  local excusedUntil = record.held == EQUAL and record.count >= size and calmAt or 0
  return at - math.max(record.at, excusedUntil) > loanMs
end

local function disturbsCalm(record, at)
  return record.count < size or not silent(record, at) and math.max(record.wanted, record.held) > EQUAL
end

-- The most that a record's instance may use while a loan made in the round that began at this time lasts.
local function mostUsed(record, at)
  -- One that has not heard of a newcomer still divides the rate by fewer.
  local scale = math.max(1, size / math.max(1, record.count))
  if silent(record, at) then return math.ceil(EQUAL * scale) end
  if record.held > EQUAL then return math.ceil(record.held * scale) end
  if at - record.grantedAt > backingMs then return EQUAL end
  return record.held
end

-- The level up to which all wants can be met from the capacity, and what is then left.
local function fill(wants, capacity)
  table.sort(wants)
  for i, want in ipairs(wants) do
    local level = capacity / (#wants - i + 1)
    if want > level then return math.floor(level), 0 end
    capacity = capacity - want
  end
  return EQUAL * size, capacity
end

-- A round adds up all records and drops those of instances that have left.
-- It also returns whether the fleet is calm, and whether a borrower may be waiting for instances that do not report.
local function newRound(closedUntil)
  local fields = redis.call('HGETALL', ledger)
  local free, overdrawn, wants, calm = 0, 0, {}, true
  for i = 1, #fields, 2 do
    local record = decode(fields[i + 1], RECORD)
    if record and redis.call('ZSCORE', members, fields[i]) then
      local excess = mostUsed(record, now) - EQUAL
      free, calm = free - excess, calm and not disturbsCalm(record, now)
      if silent(record, now) then overdrawn = overdrawn + excess else wants[#wants + 1] = record.wanted end
    elseif record and record.held > EQUAL and not silent(record, now) then
      free, calm = free - (record.held - EQUAL), false
    elseif fields[i] ~= 'round' and fields[i] ~= 'server' and fields[i] ~= 'calm' then
      redis.call('HDEL', ledger, fields[i])
    end
  end

  local fallback = math.max(MIN_FALLBACK, math.floor(EQUAL - overdrawn / math.max(1, #wants)))
  local short, spare = 0, 0
  for _, want in ipairs(wants) do
    short, spare = short + math.max(0, want - fallback), spare + math.max(0, fallback - want)
  end
  local level, unwanted = fill(wants, EQUAL * #wants - overdrawn)
  return {
    at = now, members = size, free = free, fallback = fallback, level = math.max(level, fallback), unwanted = unwanted,
    -- Twice the shortfall is given up, so that a borrower whose demand grows need not wait.
    lending = math.min(1000, math.ceil(2000 * short / math.max(1, spare))), closedUntil = closedUntil,
  }, calm, short > 0 and (#wants < size or now - calmAt <= loanMs)
end

if redis.call('TYPE', ledger).ok ~= 'hash' then redis.call('DEL', ledger) end
-- A first write that needs no memory lets the script go on when Redis is full.
redis.call('PEXPIRE', ledger, KEEP_MS)
local stored = redis.call('HMGET', ledger, instance, 'round', 'server', 'calm')
local old, round = decode(stored[1], RECORD), decode(stored[2], ROUND)
if old and old.serial >= serial then return {} end -- late or repeated

-- If Redis may have forgotten a loan, it makes none until that one has ended. INFO is optional.
local info = redis.pcall('INFO', 'replication')
local server = type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or ''
local closedUntil = round and math.min(round.closedUntil, now + loanMs) or 0
local forgotten = (old and old.serial or 0) < lastSerial and now - lastAt < cutMs
if forgotten or stored[3] and stored[3] ~= server then closedUntil = now + loanMs end

wanted = math.max(FLOOR, math.min(wanted, EQUAL * size))
local record = {serial = serial, at = now, grantedAt = lastAt <= now and lastAt or 0, held = held, wanted = wanted, count = count}
calmAt = math.min(tonumber(stored[4] or '') or 0, now)
local calm, needsCall = round and round.at == calmAt, false
-- Rounds are rarer in a large fleet, so that they read about a thousand records a second, and rarer still in a calm one.
local roundMs = math.min(size, MAX_ROUND_MS)
if calm then roundMs = disturbsCalm(record, now) and 0 or CALM_ROUND_MS end
if old and round and round.members == size and now >= round.at and now - round.at < roundMs then
  round.free = round.free + mostUsed(old, round.at) - mostUsed(record, round.at)
  round.closedUntil = closedUntil
else
  redis.call('HSET', ledger, instance, encode(record, RECORD))
  if calm then calmAt = now - 1 end -- it has lasted until this round, which may end it
  round, calm, needsCall = newRound(closedUntil)
  if calm then calmAt = now end
end

-- The count has been evicted. A call has every member make a full heartbeat, which counts it again.
if memberCount == 0 then needsCall = true end

local target = math.min(wanted, round.level)
if wanted < round.fallback then target = math.ceil(round.fallback - (round.fallback - wanted) * round.lending / 1000) end
local counted = mostUsed(record, round.at)
-- What is overdrawn is taken from loans and from newcomers. Others keep what they have.
local least = lastSerial == 0 and FLOOR or math.min(held, round.fallback)
local most = math.floor((counted + round.free) / math.max(1, size / count))
if now < closedUntil then most = math.min(most, least) end
local weight = math.min(target, math.max(least, most))

-- More counts at once. Less counts only when the instance reports that it keeps to it.
record.held = math.max(held, weight)
round.free = round.free + counted - mostUsed(record, round.at)
redis.call('HSET', ledger, instance, encode(record, RECORD), 'round', encode(round, ROUND), 'server', server,
  'calm', string.format('%.0f', calmAt))
redis.call('PEXPIRE', ledger, KEEP_MS)

local reach = round.unwanted > 0 and math.max(round.fallback, wanted + round.unwanted) or round.level
return {now, weight, round.fallback, math.max(weight, math.min(reach, EQUAL * size)), calm and 1 or 0, needsCall and 1 or 0}
