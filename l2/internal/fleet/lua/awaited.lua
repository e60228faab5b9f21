-- Shared by the scripts that keep the list of awaited instances; awaited.go explains it, and docs/formats.md has its record.
-- The list belongs to its epoch, since a new one makes up for whatever those instances did not send.
local SILENT, OUTAGE, UNSENT = 's', 'o', 'u'
local awaited, silenceEnd = {}, 0
do
  local itsEpoch, ended, entries = string.match(storedAwaited, '^(%d+) (%d+)(.*)$')
  if itsEpoch and tonumber(itsEpoch) == epoch then
    silenceEnd = tonumber(ended)
    for name, reason, since in string.gmatch(entries, ' ([^ =]+)=(%a)(%d+)') do
      awaited[name] = {reason = reason, since = math.min(tonumber(since), now)} -- the clock may have been set back
    end
  end
end

-- HDEL only tidies, so its failure must not fail the script.
local function unset(field)
  redis.call('HSET', meta, field, '')
  redis.pcall('HDEL', meta, field)
end

-- The caller is no longer awaited once it has had an answer since it was listed. Until then this request may be one that
-- lay in a frozen server's socket while its sender died, and the caller has not compared Redis's log with its own.
local function acknowledge(answeredAt)
  if awaited[instance] and awaited[instance].since <= answeredAt then awaited[instance] = nil end
end

local function saveAwaited()
  local entries = {}
  for name, entry in pairs(awaited) do entries[#entries + 1] = ' ' .. name .. '=' .. entry.reason .. digits(entry.since) end
  table.sort(entries)
  local text = entries[1] and digits(epoch) .. ' ' .. digits(silenceEnd) .. table.concat(entries) or ''
  if text == storedAwaited then return end
  if text == '' then unset('awaited1') else redis.call('HSET', meta, 'awaited1', text) end
end

