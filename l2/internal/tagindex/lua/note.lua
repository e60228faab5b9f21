-- Shared by the scripts that keep the index of invalidated tags; docs/internals/formats.md has its layout.
local TAG_BUCKETS, TAG_WAYS = 32768, 16

-- Returns the generation below which no tagged entry holds. The shared state has a copy, which shows if the index was lost.
local function tagFloor()
  expect(tags, 'hash')
  local floor, copy = redis.call('HGET', tags, 'floor'), redis.call('HGET', meta, 'tags1')
  if not string.match(floor or '', '^%d+$') then
    floor = digits(math.max(copy and topGeneration() or 0, epoch))
    redis.call('HSET', tags, 'floor', floor)
  end
  if floor ~= copy then redis.call('HSET', meta, 'tags1', floor) end
  return floor
end

-- A bucket is its floor and then its tags, oldest first. When it is full, the oldest becomes the floor.
local function noteTag(tag, generation)
  local FLOOR, SLOT = 16, 30
  local field = digits(tonumber(string.sub(tag, 1, 4), 16) % TAG_BUCKETS)
  local name, padded = ' ' .. string.sub(tag, 5) .. '=', string.rep('0', FLOOR - #generation) .. generation
  local bucket = redis.call('HGET', tags, field) or string.rep('0', FLOOR)
  if #bucket % SLOT ~= FLOOR then bucket = padded end
  local at = string.find(bucket, name, 1, true)
  if at then
    bucket = string.sub(bucket, 1, at - 1) .. string.sub(bucket, at + SLOT)
  elseif #bucket >= FLOOR + TAG_WAYS * SLOT then
    bucket = string.sub(bucket, SLOT + 1)
  end
  redis.call('HSET', tags, field, bucket .. name .. padded)
end
