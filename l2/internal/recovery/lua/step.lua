-- Takes one step of a recovery; docs/internals/formats.md has its record. An empty reply means that Redis is no
-- longer as the caller's last heartbeat found it.
local step, seenEpoch = ARGV[FIRST_ARG], tonumber(ARGV[FIRST_ARG + 1])
if emptied then return {} end

if step == 'epoch' then
  if epoch <= seenEpoch then beginEpoch(ARGV[FIRST_ARG + 2], ARGV[FIRST_ARG + 3] == '1') end
  noteTip()
  return {digits(epoch), digits(rewound), redis.call('HGET', meta, 'cause1') or ''}
end

local id, deadline, emptiedEpoch, from, rest = string.match(recovery, '^%d+ (%S+) (%d+) (%d+) (%S+)(.*)$')
if epoch ~= seenEpoch or (id or '') ~= ARGV[FIRST_ARG + 2] or string.find(verdicts(), 'l') then return {} end

local notes, values = {}, {}
local function note(name, value)
  if not values[name] then notes[#notes + 1], values[name] = name, value end
  return values[name] == value
end
for name, value in string.gmatch(rest or '', ' ([^ =]+)=(%S*)') do note(name, value) end

local function save()
  local parts = {digits(epoch), id, deadline, emptiedEpoch, from}
  for _, name in ipairs(notes) do parts[#parts + 1] = name .. '=' .. values[name] end
  redis.call('HSET', meta, 'recovery1', table.concat(parts, ' '))
end

-- Adds the instances that the caller knows to those that are waited for, and returns the claims that it is first to make.
local function join(waitMs, newEmptiedEpoch, newFrom, readFromFork, names, claims)
  if not id and newEmptiedEpoch ~= '0' and redis.call('HGET', meta, 'cause1') ~= digits(epoch) .. ' empty' then return {} end
  announce('w r')
  if not id then id, emptiedEpoch, from = tipId, newEmptiedEpoch, newFrom end
  deadline = digits(now + tonumber(waitMs))
  for name in string.gmatch(names, '%S+') do
    note('n:' .. name, '')
    if readFromFork == '1' then note('w:' .. name, '') end
  end
  local won = {}
  for claim in string.gmatch(claims, '%S+') do
    if note('c:' .. claim, instance) then won[#won + 1] = claim end
  end
  save()
  return {id, tipId, table.concat(won, ' '), first(redis.call('XRANGE', log, '-', '+', 'COUNT', 1))}
end

-- The last of the needed instances (n) to be done (d) ends the recovery. It is complete only if each
-- of them was named by an instance that had read the log from the fork on (w).
local function done()
  note('d:' .. instance, '')
  local complete = true
  for _, name in ipairs(notes) do
    local needed = string.match(name, '^n:(.*)')
    if needed and not values['d:' .. needed] then return save() end
    if needed and not values['w:' .. needed] then complete = false end
  end
  if not complete then return abandonRecovery('unwitnessed') end
  announce('w r')
  redis.call('HSET', meta, 'recovery1', '')
  -- Redis may be awaiting instances from an old roster. Those that took no part in the recovery had gone before the loss.
  local stillAwaited = string.gsub(storedAwaited, ' ([^ =]+)=%S+', function(name) return not values['d:' .. name] and '' end)
  if stillAwaited ~= storedAwaited then redis.call('HSET', meta, 'awaited1', stillAwaited) end
  if emptiedEpoch ~= '0' then redis.call('HSET', meta, 'cause1', digits(epoch) .. ' replayed') end
end

local reply = {id}
if step == 'join' then reply = join(unpack(ARGV, FIRST_ARG + 3)) else done() end
noteTip()
return reply
