-- A source is a cache that a loader has read. A write of one of its keys invalidates that key's tag, and the tag of all its keys.
local sources, notedSources = storedSources, {}

local function isSource(cache) return string.find(sources, ' ' .. cache .. '=', 1, true) end

local function noteKey(cache, key, generation)
  noteTag(string.sub(redis.sha1hex(cache .. ' ' .. key), 1, 16), generation)
  if not notedSources[cache] then
    noteTag(string.sub(redis.sha1hex(cache), 1, 16), generation)
    notedSources[cache] = true
  end
end
