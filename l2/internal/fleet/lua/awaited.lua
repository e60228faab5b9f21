-- Shared by the scripts that keep the list of awaited instances; awaited.go explains it, and docs/internals/formats.md has its record.
-- The list belongs to its epoch, since a new one makes up for whatever those instances did not send.
-- After an outage it has the whole fleet, and every instance changes it. So it is edited as text, and never taken apart.
local SILENT, OUTAGE, UNSENT = 's', 'o', 'u'
local awaited, silenceEnd = '', 0
do
  local _, headEnd, itsEpoch, ended = string.find(storedAwaited, '^(%d+) (%d+)')
  if itsEpoch and tonumber(itsEpoch) == epoch then awaited, silenceEnd = string.sub(storedAwaited, headEnd + 1), tonumber(ended) end
end

-- HDEL only tidies, so its failure must not fail the script.
local function unset(field)
  redis.call('HSET', meta, field, '')
  redis.pcall('HDEL', meta, field)
end

local function entryText(name, reason, since) return ' ' .. name .. '=' .. reason .. digits(since) end

-- Takes the caller off the list, if it has been on it since listedBy or earlier.
local function unlist(listedBy)
  local from, nameEnd = string.find(awaited, ' ' .. instance .. '=', 1, true)
  if not from then return end
  local _, to, since = string.find(awaited, '^%a?(%d*)', nameEnd + 1)
  if (tonumber(since) or 0) <= listedBy then awaited = string.sub(awaited, 1, from - 1) .. string.sub(awaited, to + 1) end
end

-- The caller is no longer awaited once it has had an answer since it was listed. Until then this request may be one that
-- lay in a frozen server's socket while its sender died, and the caller has not compared Redis's log with its own.
local function acknowledge(answeredAt) unlist(answeredAt >= now and math.huge or answeredAt) end

local function awaitUnsent(since)
  unlist(math.huge)
  awaited = awaited .. entryText(instance, UNSENT, since)
end

local function saveAwaited()
  local text = string.find(awaited, '=', 1, true) and digits(epoch) .. ' ' .. digits(silenceEnd) .. awaited or ''
  if text == storedAwaited then return end
  if text == '' then unset('awaited1') else redis.call('HSET', meta, 'awaited1', text) end
end

