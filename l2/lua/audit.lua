-- Shared by the scripts that work on the log. It holds what the caller has
-- seen against what Redis has, and begins a new epoch if writes were lost.
local log, meta = KEYS[1], KEYS[2]
local logLength, knownTop, knownEpoch, knownServer, anchors = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4], ARGV[5]

local function expect(key, kind)
  local found = redis.call('TYPE', key).ok
  if found ~= kind and found ~= 'none' then redis.call('DEL', key) end
end

local function digits(n) return string.format('%.0f', n) end

local function announce(message) return redis.call('XADD', log, '*', '1', message) end

local function before(a, b)
  local timeA, seqA = string.match(a, '(%d+)-(%d+)')
  local timeB, seqB = string.match(b, '(%d+)-(%d+)')
  if timeA ~= timeB then return tonumber(timeA) < tonumber(timeB) end
  return tonumber(seqA) < tonumber(seqB)
end

local time = redis.call('TIME')

-- Generations only grow: past the clock, past Redis's last and past the caller's.
local function newGeneration()
  local top = tonumber(redis.call('HGET', meta, 'top') or 0) or 0
  local generation = digits(math.max(time[1] * 1000000 + time[2], top + 1, knownTop + 1))
  redis.call('HSET', meta, 'top', generation)
  return generation
end

expect(log, 'stream')
expect(meta, 'hash')
-- Trimming first also lets the script go on when Redis is full. The log's cap bounds what it adds.
redis.call('XTRIM', log, 'MAXLEN', logLength)

-- The replication id changes with each restart and promotion. INFO is optional.
local info = redis.pcall('INFO', 'replication')
local server = type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or ''

local stored = redis.call('HMGET', meta, 'epoch', 'rewound')
local epoch, rewound = tonumber(stored[1] or ''), tonumber(stored[2] or '') or 0
local emptied = not epoch or redis.call('XLEN', log) == 0
local lost = not emptied and epoch < knownEpoch

-- An anchor is a log entry that the caller has read or written, with the epoch of that time.
local missing = {}
for id, anchorEpoch in string.gmatch(anchors, '(%S+)@(%d+)') do
  if #redis.call('XRANGE', log, id, id) == 0 then
    missing[id] = true
    -- A later epoch has already answered whatever happened to it.
    if not emptied and tonumber(anchorEpoch) >= epoch then
      local oldest = redis.call('XRANGE', log, '-', '+', 'COUNT', 1)[1][1]
      local trimmed = before(id, oldest) and server ~= '' and server == knownServer
      lost = lost or not trimmed
    end
  end
end

if emptied or lost then
  epoch = tonumber(newGeneration())
  if lost then rewound = epoch end
  redis.call('HSET', meta, 'epoch', digits(epoch), 'rewound', digits(rewound))
  announce('e ' .. digits(epoch) .. ' ' .. digits(rewound))
end
