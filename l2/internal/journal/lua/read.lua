-- Returns the records of the journal KEYS[1]. A key of another type has none.
local all, records = redis.call('TYPE', KEYS[1]).ok == 'hash' and redis.call('HGETALL', KEYS[1]) or {}, {}
for i = 2, #all, 2 do records[#records + 1] = all[i] end
return records
