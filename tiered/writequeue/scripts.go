package writequeue

import "github.com/redis/go-redis/v9"

// Any script may run twice, after a lost reply, or long after its caller gave
// up. None sets a TTL, so a volatile-* eviction policy cannot take our keys.
// Times are microseconds on Redis's clock, which a Lua number holds exactly.

const (
	// These first lines say whether a script may run on a Redis that is out of memory. Enqueueing may not. Consuming
	// must, so that the queue can drain.
	needsMemory = "#!lua\n"
	evenIfFull  = "#!lua flags=allow-oom\n"
)

const prelude = `
local waiting, aside, state, producers = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local function digits(n) return string.format('%.0f', n) end
local function field(name) return redis.call('HGET', state, name) end
local function number(name) return tonumber(field(name)) or 0 end
local function remove(stream, id, size)
  if redis.call('XDEL', stream, id) == 1 then
    redis.call('HSET', state, 'bytes', digits(math.max(0, number('bytes') - size)))
  end
end
`

// A consumer's scripts do nothing, and return nil, unless ARGV[1] is the owner.
const asOwner = evenIfFull + prelude + `
if field('owner') ~= ARGV[1] then return false end
`

// onMaster starts a script that only reads, and makes it fail on a replica. It tries a write that changes nothing,
// because the READONLY error is what makes go-redis drop a connection to a demoted master. It has no #!lua line, with
// which a master that refuses writes for other reasons would refuse the whole script.
const onMaster = `
local probe = redis.pcall('HDEL', KEYS[#KEYS], '')
if type(probe) == 'table' and string.find(probe.err, '^READONLY') then return probe end
`

var masterScript = redis.NewScript(onMaster + `return 1`)

var layoutScript = redis.NewScript(evenIfFull + `
redis.call('SET', KEYS[1], ARGV[1], 'NX')
return redis.call('GET', KEYS[1])`)

// The verdicts of enqueueScript other than "queued".
const (
	verdictFull = "full"
	verdictLate = "late"
)

var enqueueScript = redis.NewScript(needsMemory + prelude + `
local producer, count, deadline = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local maxWrites, maxBytes = tonumber(ARGV[4]), tonumber(ARGV[5])
local format, op, key, value, zones = ARGV[6], ARGV[7], ARGV[8], ARGV[9], ARGV[10]

local last = redis.call('HGET', producers, producer)
if last then
  local lastCount, lastVerdict = string.match(last, '^(%d+) (%a+)')
  if count == tonumber(lastCount) then return {lastVerdict, digits(now)} end
  if count < tonumber(lastCount) then return {'late', digits(now)} end
end
if now > deadline then return {'late', digits(now)} end

local verdict = 'full'
local held = redis.call('XLEN', waiting) + redis.call('XLEN', aside)
-- Starting again from zero corrects the count after entries were removed by hand.
local bytes = (held > 0 and number('bytes') or 0) + #key + #value
if held < maxWrites and bytes <= maxBytes then
  local sequence = math.max(number('sequence') + 1, now)
  local micros = math.fmod(sequence, 1000)
  local id = digits((sequence - micros) / 1000) .. '-' .. digits(micros)
  redis.call('XADD', waiting, id, 'format', format, 'op', op, 'key', key, 'value', value, unpack(zones == '' and {} or {'zones', zones}))
  redis.call('HSET', state, 'sequence', digits(sequence), 'bytes', digits(bytes))
  verdict = 'queued'
end
redis.call('HSET', producers, producer, ARGV[2] .. ' ' .. verdict .. ' ' .. ARGV[3])
-- This comes last: while the slot migrates, a hash that was emptied cannot be created again.
if not last then
  local all, hour = redis.call('HGETALL', producers), 3600000000
  for i = 1, #all, 2 do
    if tonumber(string.match(all[i + 1], '%d+$')) + hour < now then redis.call('HDEL', producers, all[i]) end
  end
end
return {verdict, digits(now)}`)

// ARGV: lease ID, lease length. If the last owner's lease ran out while it was applying a write, that counts as a
// failed attempt. So a write that kills every process that tries it is set aside in the end.
var acquireScript = redis.NewScript(evenIfFull + prelude + `
if field('owner') ~= ARGV[1] then
  if number('expires') > now then return false end
  if redis.call('HDEL', state, 'running') == 1 then
    redis.call('HSET', state, 'attempts', digits(number('attempts') + 1), 'reason', 'its consumer stopped answering while applying it')
  end
end
redis.call('HSET', state, 'owner', ARGV[1], 'expires', digits(now + ARGV[2]))
return 1`)

// ARGV: lease ID, lease length.
var renewScript = redis.NewScript(asOwner + `
redis.call('HSET', state, 'expires', digits(now + ARGV[2]))
return 1`)

// ARGV: lease ID.
var releaseScript = redis.NewScript(asOwner + `
return redis.call('HDEL', state, 'owner', 'expires', 'running')`)

// ARGV: lease ID. It returns the oldest write, which stays in the stream.
var beginScript = redis.NewScript(asOwner + `
local entry = redis.call('XRANGE', waiting, '-', '+', 'COUNT', 1)[1]
if not entry then return {} end
if field('head') ~= entry[1] then redis.call('HSET', state, 'head', entry[1], 'attempts', 0, 'reason', '') end
redis.call('HSET', state, 'running', 1)
return {entry[1], 'attempts', field('attempts'), 'reason', field('reason'), unpack(entry[2])}`)

// ARGV: lease ID, write ID, attempts, reason.
var failScript = redis.NewScript(asOwner + `
if field('head') == ARGV[2] and number('attempts') <= tonumber(ARGV[3]) then
  redis.call('HSET', state, 'attempts', ARGV[3], 'reason', ARGV[4])
  redis.call('HDEL', state, 'running')
end
return 1`)

const forgetHead = `
if field('head') == ARGV[2] then redis.call('HDEL', state, 'head', 'attempts', 'reason', 'running') end
return 1`

// ARGV: lease ID, write ID, size.
var acknowledgeScript = redis.NewScript(asOwner + `
remove(waiting, ARGV[2], ARGV[3])` + forgetHead)

// ARGV: lease ID, write ID, attempts, reason. The write keeps its ID, and still counts towards MaxWrites and MaxBytes.
var setAsideScript = redis.NewScript(asOwner + `
local entry = redis.call('XRANGE', waiting, ARGV[2], ARGV[2])[1]
if entry then
  redis.call('XADD', aside, ARGV[2], 'attempts', ARGV[3], 'reason', ARGV[4], unpack(entry[2]))
  redis.call('XDEL', waiting, ARGV[2])
end` + forgetHead)

// ARGV: write ID, size.
var discardScript = redis.NewScript(evenIfFull + prelude + `
remove(aside, ARGV[1], ARGV[2])
return 1`)

// ARGV: first ID, count. Each write is its ID followed by its fields.
var asideScript = redis.NewScript(onMaster + prelude + `
local page = redis.call('XRANGE', aside, ARGV[1], '+', 'COUNT', ARGV[2])
for i, entry in ipairs(page) do page[i] = {entry[1], unpack(entry[2])} end
return page`)

var statsScript = redis.NewScript(onMaster + prelude + `
local oldest, age = redis.call('XRANGE', waiting, '-', '+', 'COUNT', 1)[1], 0
if oldest then age = now - string.match(oldest[1], '^%d+') * 1000 end
return {redis.call('XLEN', waiting), redis.call('XLEN', aside), number('bytes'), age}`)
