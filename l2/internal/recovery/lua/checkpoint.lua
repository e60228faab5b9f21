-- Returns this master's id, its checkpoint, and 1 if it has no keys. First it replaces
-- the checkpoint, if a new one is given and both it and the id are as the caller last saw them.
local key, toldServer, seenServer, seen, new = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local function info(section)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end

local server = string.match(info('replication'), 'master_replid:(%x+)') or toldServer
if server == '' then server = '-' end
local stored = redis.call('TYPE', key).ok == 'string' and redis.call('GET', key) or ''
if new ~= '' and server == seenServer and stored == seen then
  redis.call('PEXPIRE', key, 1000) -- after one write, a full Redis lets a script go on
  redis.call('SET', key, new) -- which also ends the expiry
  stored = new
end
return {server, stored, stored == '' and string.find(info('keyspace'), '^# Keyspace%s*$') and '1' or '0'}
