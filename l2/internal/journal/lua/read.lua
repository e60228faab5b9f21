-- Returns the records of the journal's parts, which are the keys. A key of another type has none.
local records = {}
for _, part in ipairs(KEYS) do
  local all = redis.call('TYPE', part).ok == 'hash' and redis.call('HGETALL', part) or {}
  for i = 2, #all, 2 do records[#records + 1] = all[i] end
end
return records
