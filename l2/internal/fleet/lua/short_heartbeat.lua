-- The fleet's part of a short heartbeat renews the caller's place on the roster. The caller last had an answer at answeredAt.
local memberMs, answeredAt = tonumber(ARGV[FIRST_ARG + 1]), tonumber(ARGV[FIRST_ARG + 2])

if has('disputes1') or string.find(state.awaited1 or '', ' ' .. instance .. '=', 1, true) then return NEEDS_FULL end
-- After a silence the roster shows who was running before it, and a full heartbeat must see that before it changes.
if math.abs(now - answeredAt) >= SILENCE_MS then return NEEDS_FULL end

-- Only a full heartbeat may list an instance, as that needs a record in the log. This one may also have left meanwhile.
if redis.call('HSET', roster, instance, digits(now + memberMs)) == 1 then
  redis.call('HSET', roster, instance, 0)
  redis.pcall('HDEL', roster, instance)
  return NEEDS_FULL
end
