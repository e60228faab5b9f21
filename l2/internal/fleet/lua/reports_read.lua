-- Returns the time, then a kind, a name and a value for each report (r) and each member on the roster (o).
local reports, roster = KEYS[1], KEYS[2]

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local reply = {string.format('%.0f', now)}

local function add(kind, name, value)
  local n = #reply
  reply[n + 1], reply[n + 2], reply[n + 3] = kind, name, value
end

local fields = redis.call('TYPE', reports).ok == 'hash' and redis.call('HGETALL', reports) or {}
for i = 1, #fields, 2 do add('r', fields[i], fields[i + 1]) end

fields = redis.call('HGETALL', roster)
for i = 1, #fields, 2 do
  local isInvalidator = string.sub(fields[i], 1, 1) == '+'
  if (tonumber(fields[i + 1]) or 0) > now and not isInvalidator then add('o', fields[i], fields[i + 1]) end
end
return reply
