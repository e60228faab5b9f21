-- Returns a cache's description in the catalog, and for how many ms it will be disputed.
local catalog, cache = KEYS[6], ARGV[FIRST_ARG]

expect(catalog, 'hash')
local left = disputes[cache] and disputes[cache].deadline - now or 0
return {redis.call('HGET', catalog, cache) or '', digits(math.max(left, 0))}
