-- Returns the time and the number of members, then a kind, a name and a value for each
-- report (r), each instance on the roster (o) and, if some are not on it, each member (m).
local reports, members, roster = KEYS[1], KEYS[2], KEYS[3]

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local count = redis.call('ZCARD', members)
local reply = {string.format('%.0f', now), tostring(count)}

local function add(kind, name, value)
  local n = #reply
  reply[n + 1], reply[n + 2], reply[n + 3] = kind, name, value
end

local fields = redis.call('TYPE', reports).ok == 'hash' and redis.call('HGETALL', reports) or {}
for i = 1, #fields, 2 do add('r', fields[i], fields[i + 1]) end

fields = redis.call('HGETALL', roster)
for i = 1, #fields, 2 do
  if (tonumber(fields[i + 1]) or 0) > now and string.sub(fields[i], 1, 1) ~= '+' then -- no invalidator
    add('o', fields[i], fields[i + 1])
    count = count - 1
  end
end

-- If the ACL denies this, the result is a table without items.
fields = count > 0 and redis.pcall('ZRANGE', members, 0, -1, 'WITHSCORES') or {}
for i = 1, #fields, 2 do add('m', fields[i], fields[i + 1]) end
return reply
