-- Shared by the scripts that deal with disputes; docs/internals/formats.md has their record.
-- A cache is disputed while its instances disagree on the shape of its keys. Neither side can then
-- tell which of its entries the other's key stands for, so each write clears the whole cache.
local disputes = {}
for cache, deadline, agreed in string.gmatch(storedDisputes, '\n(%S+) (%d+)([^\n]*)') do
  disputes[cache] = {deadline = tonumber(deadline), agreed = agreed}
end

-- Returns the caches that were written since the log was last checked, or nil if that cannot be told quickly.
local function writtenCaches()
  local MOST_RECORDS = 2000
  local checked = string.match(storedDisputes, '^%d+%-%d+')
  local records = checked and redis.call('XRANGE', log, checked, '+', 'COUNT', MOST_RECORDS) or {}
  if first(records) ~= checked or #records == MOST_RECORDS then return nil end
  local written = {}
  for i = 2, #records do
    local _, message = first({records[i]})
    written[string.match(message, '^k %S+ (%S+)') or ''] = true
  end
  return written
end

-- Clears the disputed caches that were written, and stores the disputes. Redis notes how far the log
-- has been checked, so a write leads to one Clear however many instances hear of it.
-- A new dispute clears too, for the writes before it was noticed. So does its end, since
-- no later write will remove the entries that the side which has left would find after a rollback.
local function clearDisputed()
  if not next(disputes) then return end
  local written, lines = writtenCaches(), {}
  for cache, dispute in pairs(disputes) do
    local over = dispute.deadline <= now
    if dispute.new or over or not written or written[cache] then clear(cache, newGeneration(), 'shape') end
    if not over then lines[#lines + 1] = '\n' .. cache .. ' ' .. digits(dispute.deadline) .. dispute.agreed end
  end
  redis.call('HSET', meta, 'disputes1', lines[1] and tipId .. table.concat(lines) or '')
end
