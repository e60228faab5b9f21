-- Stores an instance's report behind the time. An empty report says that it has left.
-- Returns the time, the revision of the departures, and '1' if it is the caller's turn to check who has departed.
local reports = KEYS[1]
local instance, report = ARGV[1], ARGV[2]
local keepMs, silentMs, maxSilent, checkMs = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local SWEEP_MS = 60000

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local at = string.format('%.0f', now)

local function age(value) return math.abs(now - (tonumber(string.match(value or '', '^%d+') or '') or 0)) end
local function left(value) return string.match(value or '', '^%d+ $') ~= nil end

-- Removes the reports of instances that have left or been silent for long, and all but the latest of the other silent ones.
local function sweep()
  local fields, silent = redis.call('HGETALL', reports), {}
  for i = 1, #fields, 2 do
    local name, value = fields[i], fields[i + 1]
    if age(value) > keepMs or age(value) > silentMs and left(value) then
      redis.call('HDEL', reports, name)
    elseif age(value) > silentMs and string.find(value, ' ', 1, true) then -- a bare time is no report
      silent[#silent + 1] = {name = name, age = age(value)}
    end
  end
  table.sort(silent, function(a, b) return a.age < b.age end)
  for i = maxSilent + 1, #silent do redis.call('HDEL', reports, silent[i].name) end
  redis.call('HSET', reports, 'swept', at)
end

-- A first write that needs no memory lets the script go on when Redis is full.
local expires = redis.call('PEXPIRE', reports, keepMs) == 1
local stored = redis.pcall('HMGET', reports, instance, 'swept', 'checked', 'departed')
if type(stored) ~= 'table' or stored.err then -- the key is of another type
  redis.call('DEL', reports)
  expires, stored = false, {}
end
local revision = stored[4] or ''
if left(stored[1]) then return {at, revision, '0'} end -- this report is late
if age(stored[2]) >= SWEEP_MS then
  sweep()
  expires = false -- the sweep may have emptied the key, which ends its expiry
end
local mustCheck = report ~= '' and age(stored[3]) >= checkMs
redis.call('HSET', reports, instance, at .. ' ' .. report, 'checked', mustCheck and at or stored[3] or '0')
if not expires then redis.call('PEXPIRE', reports, keepMs) end
return {at, revision, mustCheck and '1' or '0'}
