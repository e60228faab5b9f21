-- The start of every script that works on the log. It reads the shared state (the hash meta), and defines functions that append
-- records, begin generations, and compare the positions that the caller knows with the log that Redis has.
-- The Lua of other parts is joined on below, so each local here is theirs to use too.
local log, meta, members, roster, tags = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local logLength, knownTop, knownEpoch, instance = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local toldServer, positions = ARGV[5], ARGV[6]
local FIRST_ARG = 7

-- Deletes whatever is under the key, unless it is of the given type.
local function expect(key, kind)
  local found = redis.call('TYPE', key).ok
  if found ~= kind and found ~= 'none' then redis.call('DEL', key) end
end

local function before(a, b)
  local timeA, seqA = string.match(a, '(%d+)-(%d+)')
  local timeB, seqB = string.match(b, '(%d+)-(%d+)')
  if timeA ~= timeB then return tonumber(timeA) < tonumber(timeB) end
  return tonumber(seqA) < tonumber(seqB)
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

expect(log, 'stream')
expect(meta, 'hash')
expect(roster, 'hash')

-- An invalidator is no member, and trims the log only as far as the members do.
local function isMember(name) return string.sub(name, 1, 1) ~= '+' end
if not isMember(instance) then logLength = string.match(redis.call('HGET', meta, 'length1') or '', '^%d+$') or logLength end

-- Trimming first also lets the script go on when Redis is full. The log's cap bounds what it adds.
redis.call('XTRIM', log, 'MAXLEN', logLength)
local tipId, tipMessage = first(redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1))

-- The replication id changes with each restart and promotion. Scripts may not be allowed to ask.
local info = redis.pcall('INFO', 'replication')
local server = type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or toldServer
if server == '?' then return {server} end -- the caller will ask for the id itself, and call again

local stored = redis.call('HMGET', meta, 'epoch', 'rewound', 'tip1', 'former1', 'recovery1', 'deposed1', 'disputes1', 'awaited1', 'restarted1', 'sources1')
local epoch, rewound = tonumber(stored[1] or ''), tonumber(stored[2] or '') or 0
local emptied, storedRecovery, storedDisputes = not epoch or tipId == '', stored[5] or '', stored[7] or ''
local storedEpoch, storedAwaited, restarted, storedSources = epoch, stored[8] or '', stored[9] == '1', stored[10] or ''

-- The ids of Cluster masters that were replaced a short time ago, each after a space.
local replacedUntil, replaced = string.match(stored[6] or '', '^(%d+)(.*)$')
if not replacedUntil or tonumber(replacedUntil) < now then replaced = '' end

-- A new server notes how much of the former one's log it came with, and leaves word of the restart for the next heartbeat.
local tip, former = stored[3] or '', stored[4] or ''
if server ~= '' and tip ~= '' and string.match(tip, '^%x+') ~= server then
  former, restarted = tip, true
  redis.call('HSET', meta, 'former1', former, 'restarted1', '1')
end

local function noteTip()
  if server ~= '' and tip ~= server .. ' ' .. tipId then redis.call('HSET', meta, 'tip1', server .. ' ' .. tipId) end
end

-- The first record that a script adds names the one before it, so that readers need not ask whether they missed any.
local announced = false
local function announce(message, field, value, sourceGeneration)
  local fields = {'1', message}
  if field then fields[3], fields[4] = field, value end
  if sourceGeneration then
    fields[#fields + 1] = 's'
    fields[#fields + 1] = sourceGeneration
  end
  if not announced and tipId ~= '' then
    fields[#fields + 1] = 'p'
    fields[#fields + 1] = digest(tipId, tipMessage)
  end
  tipId, tipMessage, announced = redis.call('XADD', log, '*', unpack(fields)), message, true
end

local function topGeneration() return tonumber(redis.call('HGET', meta, 'top') or 0) or 0 end

-- A new generation is above the clock, above Redis's last one and above the last that the caller has seen.
local function newGeneration()
  local generation = digits(math.max(time[1] * 1000000 + time[2], topGeneration() + 1, knownTop + 1))
  redis.call('HSET', meta, 'top', generation)
  return generation
end

-- The record is added first. If the state were changed first and XADD refused, each retry would clear the fleet again.
local function clear(cache, generation, cause)
  announce('c ' .. generation .. ' ' .. cache, cause and 'why', cause)
  redis.call('HSET', meta, 'cleared:' .. cache, generation)
end

local function beginEpoch(cause, wentBack)
  epoch = tonumber(newGeneration())
  if wentBack then rewound = epoch end
  redis.call('HSET', meta, 'epoch', digits(epoch), 'rewound', digits(rewound), 'cause1', digits(epoch) .. ' ' .. cause, 'recovery1', '')
  announce('e ' .. digits(epoch) .. ' ' .. digits(rewound), 'why', cause)
end

-- A position is a record that the caller has read or written, with the epoch and the server of that time.
-- It is kept (k), gone without harm (g), or lost (l).
local function verdict(position)
  local id, want, itsEpoch, itsServer = string.match(position, '^(%d+%-%d+),(%x+),(%d+),(%x*)$')
  if not id then return 'k' end
  if digest(first(redis.call('XRANGE', log, id, id))) == want then return 'k' end
  -- An epoch voids all that came before it, but not the writes that a replaced master took afterwards.
  if tonumber(itsEpoch) < epoch and string.match(id, '%d+') * 1000 <= epoch then return 'g' end
  -- A record from before the log's start was trimmed, if its server is still the master or had passed it on to this one.
  if itsServer == '' or not before(id, (first(redis.call('XRANGE', log, '-', '+', 'COUNT', 1)))) then return 'l' end
  local formerServer, formerTip = string.match(former, '^(%x+) (%d+%-%d+)$')
  return (itsServer == server or itsServer == formerServer and not before(formerTip, id)) and 'g' or 'l'
end

local function verdicts()
  return (string.gsub(positions, '[^ ]+ ', function(position) return verdict(string.sub(position, 1, -2)) end))
end
