-- Returns the time, then a kind, a name and a value for each report (r), each member on the roster (o) and each departure (d).
local reports, roster, departures = KEYS[1], KEYS[2], KEYS[3]

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local reply = {string.format('%.0f', now)}

local function add(kind, name, value)
  local n = #reply
  reply[n + 1], reply[n + 2], reply[n + 3] = kind, name, value
end

-- A key of another type counts as empty. The script that writes it replaces it.
local function fieldsOf(key)
  local fields = redis.pcall('HGETALL', key)
  if fields.err and not string.find(fields.err, 'WRONGTYPE', 1, true) then error(fields) end
  return fields
end

local fields = fieldsOf(reports)
for i = 1, #fields, 2 do add('r', fields[i], fields[i + 1]) end

fields = redis.call('HGETALL', roster)
for i = 1, #fields, 2 do
  local isInvalidator = string.sub(fields[i], 1, 1) == '+'
  if (tonumber(fields[i + 1]) or 0) > now and not isInvalidator then add('o', fields[i], fields[i + 1]) end
end

fields = fieldsOf(departures)
for i = 1, #fields, 2 do add('d', fields[i], fields[i + 1]) end
return reply
