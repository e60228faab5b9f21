-- The heartbeat's part that keeps the catalog, and begins and ends disputes.
local catalog = KEYS[6]

-- Descriptions have the same spelling if their keys have the same texts, as integers of any size do.
local function spelling(description)
  local shape = string.match(description, '^%d+ (.*)') or ''
  return (string.gsub('=' .. shape .. ',', '=u?int%d+([,+])', '=int%1'))
end

local function hashOf(key)
  local all, hash = redis.call('HGETALL', key), {}
  for i = 1, #all, 2 do hash[all[i]] = all[i + 1] end
  return hash
end

-- Notes that this member has the declared shape, or lacks the cache, and ends the dispute once all on the roster have
-- said so. An invalidator never does, as its caller may still be using a shape that it has read earlier.
local function agree(dispute)
  local function hasAgreed(name) return string.find(dispute.agreed .. ' ', ' ' .. name .. ' ', 1, true) end
  if not hasAgreed(instance) then dispute.agreed = dispute.agreed .. ' ' .. instance end
  for name, lapse in pairs(hashOf(roster)) do
    if (tonumber(lapse) or 0) > now and not hasAgreed(name) then return end
  end
  dispute.deadline = now
end

-- Compares the caches and descriptions in ARGV[from..to] with the catalog. A member's then replace those there.
local function declare(from, to, disputeMs)
  local changed, evicted = {}, false
  if from < to then
    expect(catalog, 'hash')
    local declared = hashOf(catalog)
    evicted = next(declared) == nil and redis.call('HGET', meta, 'length1') -- that is stored with each declaration
    for i = from, to, 2 do
      local cache, description = ARGV[i], ARGV[i + 1]
      if declared[cache] ~= description then
        changed[cache] = description
        if declared[cache] and spelling(declared[cache]) ~= spelling(description) then
          disputes[cache] = {new = not disputes[cache], deadline = now + disputeMs, agreed = ''}
        end
      end
    end
  end
  if not isMember(instance) then return clearDisputed() end

  for _, dispute in pairs(disputes) do agree(dispute) end
  -- The Clear comes first: if it is refused, the catalog still shows the other shape.
  clearDisputed()
  -- This record has the others declare their caches again at once, and so compare their shapes.
  if evicted and not announced then announce('w', 'why', 'switch') end
  for cache, description in pairs(changed) do redis.call('HSET', catalog, cache, description) end
  if from < to then redis.call('HSET', meta, 'length1', logLength) end
end
