-- A short heartbeat checks the caller's positions, and returns the time and the shared state. It returns the time alone if the
-- state is as the caller last saw it. If anything needs a full heartbeat, it or another part's Lua returns NEEDS_FULL.
local log, meta, roster, tags = KEYS[1], KEYS[2], KEYS[4], KEYS[5]
local knownEpoch, instance, server, positions, knownDigest = ARGV[3], ARGV[4], ARGV[5], ARGV[6], ARGV[7]
local FIRST_ARG = 7
local NEEDS_FULL = false

local fields, state = redis.call('HGETALL', meta), {}
for i = 1, #fields, 2 do state[fields[i]] = fields[i + 1] end
local function has(field) return (state[field] or '') ~= '' end

local notedServer, notedTip = string.match(state.tip1 or '', '^(%x+) (%S+)$')
if state.epoch ~= knownEpoch or has('restarted1') or server ~= '' and notedServer ~= server then return NEEDS_FULL end

-- A proxy can keep the caller's connection through a failover. Where scripts may not ask for the server's id, the caller has done so.
local info = redis.pcall('INFO', 'replication')
if type(info) == 'string' and (string.match(info, 'master_replid:(%x+)') or server) ~= server then return NEEDS_FULL end

-- A Redis that goes back in time takes the state back with the log. So one that still names a record as its last has that record.
local atTip = true
for id, want in string.gmatch(positions, '(%d+%-%d+),(%x+),') do
  if server == '' or id ~= notedTip then
    if digest(first(redis.call('XRANGE', log, id, id))) ~= want then return NEEDS_FULL end
    atTip = false
  end
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
-- OTHER PARTS
local stateDigest = redis.sha1hex(table.concat(fields, ' '))
if atTip and stateDigest == knownDigest then return {digits(now)} end

local tipId, tipMessage = first(redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1))
if tipId == '' then return NEEDS_FULL end
local reply = {digits(now), stateDigest, tipId, tipMessage}
for _, field in ipairs(fields) do reply[#reply + 1] = field end
return reply
