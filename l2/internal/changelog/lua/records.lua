-- Functions without side effects, which come first in every script that works on the log.
local function digits(n) return string.format('%.0f', n) end

-- Returns the id and the message of the first record of a range.
local function first(range)
  if not range[1] then return '', '' end
  local fields = range[1][2]
  for i = 1, #fields, 2 do
    if fields[i] == '1' then return range[1][1], fields[i + 1] end
  end
  return range[1][1], ''
end

local function digest(id, message) return string.sub(redis.sha1hex(id .. ' ' .. message), 1, 12) end

