-- Notes for a time that a Cluster master has been replaced, and returns the log's last id.
-- Whatever that master has confirmed is then in the log up to there, or its writer is told.
local former, ms = ARGV[FIRST_ARG], ARGV[FIRST_ARG + 1]

if not string.find(replaced, former, 1, true) then replaced = replaced .. ' ' .. former end
redis.call('HSET', meta, 'deposed1', digits(now + ms) .. replaced)
return {tipId, tipMessage}
