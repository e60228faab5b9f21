-- Counts an instance out for good. Whoever reads the record that this adds to the log has heard all its writes.
local left, keepMs = KEYS[7], ARGV[FIRST_ARG]
local answeredAt, hasUnsent = tonumber(ARGV[FIRST_ARG + 1]), ARGV[FIRST_ARG + 2] == '1'

redis.call('SET', left, '1', 'PX', keepMs)
if not emptied then
  acknowledge(answeredAt)
  -- Its unsent writes will never come, so it is overdue from the start.
  if hasUnsent then awaitUnsent(0) end
  saveAwaited()
end
if not emptied and (tonumber(redis.call('HGET', roster, instance) or '') or 0) > now then
  redis.call('HDEL', roster, instance)
  announce('w')
  noteTip()
end
return redis.call('ZREM', members, instance)
