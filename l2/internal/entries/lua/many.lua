-- Shared by the scripts that work on many entries. ARGV has the keys (on Cluster only; elsewhere they are KEYS), then the script's
-- own arguments, and last the number of keys. Redis refuses a command on a key that is not this master's at present, so each goes through pcall.
local ARGV, try = ARGV, redis.pcall
local count = tonumber(ARGV[#ARGV])
local keys, skip = KEYS, 0
if #KEYS == 0 then keys, skip = ARGV, count end
local verdicts = {}

