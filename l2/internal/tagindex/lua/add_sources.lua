-- Makes sources of the caches in the arguments. The record has every instance fetch the list, and shows if Redis loses the change.
if emptied or epoch ~= knownEpoch then return '' end
local before = sources
for i = FIRST_ARG, #ARGV do
  if not isSource(ARGV[i]) then sources = sources .. ' ' .. ARGV[i] .. '=' .. newGeneration() end
end
if sources ~= before then
  announce('w', 'why', 'switch')
  redis.call('HSET', meta, 'sources1', sources)
  noteTip()
end
return sources
