-- Creates the index of invalidated tags if there is none. Returns its floor, or nothing to a caller of another epoch.
if emptied or epoch ~= knownEpoch then return '' end
return tagFloor()
