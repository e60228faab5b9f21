-- Calls on the instances to report their demand. They do so after any record of this kind.
if emptied or epoch ~= knownEpoch then return 0 end
announce('w', 'why', 'switch')
noteTip()
return 1
