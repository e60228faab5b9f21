-- The start of every script that works on one instance's record. docs/internals/formats.md has the layout.
-- The head is a field of the shared state, and the body is a hash of its own.
local state, body, field = KEYS[1], KEYS[2], ARGV[1]

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A head that is damaged has lapsed, and is older than any other.
local head = redis.call('HGET', state, field)
if head == '' then head = false end
local deadline, revision, caches = string.match(head or '', '^(%d+) (%d+)(.*)$')
deadline, revision, caches = tonumber(deadline or 0), revision or '0', caches or ''

-- The body has the head's revision, unless Redis has evicted it.
local whole = redis.pcall('HGET', body, 'revision') == revision

local function setHead(ms, newRevision, newCaches)
  redis.call('HSET', state, field, string.format('%.0f', now + tonumber(ms)) .. ' ' .. newRevision .. newCaches)
end

-- An empty head is none, so the record ends even if Redis does not allow HDEL.
local function removeRecord()
  redis.call('DEL', body)
  redis.call('HSET', state, field, '')
  redis.pcall('HDEL', state, field)
  return 1
end
