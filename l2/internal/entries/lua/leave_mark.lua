-- Puts the mark of a write in place of whatever the key holds. Its generation of 0 makes it no entry to any reader.
-- A full Redis may refuse it, and the old value must go all the same. Formatting is slow, so a batch does it once.
local markTexts = {}
local function leaveMark(key, ms, now)
  markTexts[ms] = markTexts[ms] or string.format('tc1%068dms1%013.0f', 0, now + ms)
  local stored = redis.pcall('SET', key, markTexts[ms], 'PX', ms)
  if type(stored) == 'table' and stored.err then redis.call('DEL', key) end
end
