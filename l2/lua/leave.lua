-- Counts an instance out. Whoever reads the entry has heard all its writes.
if not emptied and (tonumber(redis.call('HGET', roster, instance) or '') or 0) > now then
  redis.call('HSET', roster, instance, '0')
  announce('w')
  noteTip()
end
return redis.call('ZREM', members, instance)
