-- Few reads need the index of tags, and a Redis that evicts would take it for unused.
redis.pcall('HGET', tags, 'floor')
