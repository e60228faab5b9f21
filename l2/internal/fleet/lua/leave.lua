-- Counts an instance out for good. Whoever reads the record that this adds to the log has heard all its writes.
local left, keepMs = KEYS[7], ARGV[FIRST_ARG]

redis.call('SET', left, '1', 'PX', keepMs)
if not emptied and (tonumber(redis.call('HGET', roster, instance) or '') or 0) > now then
  redis.call('HDEL', roster, instance)
  announce('w')
  noteTip()
end
return redis.call('ZREM', members, instance)
