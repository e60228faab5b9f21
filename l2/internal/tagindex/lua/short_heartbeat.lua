-- As in a full heartbeat, the index of tags is kept from looking unused, if there is one.
if has('tags1') then redis.pcall('HGET', tags, 'floor') end
