-- A recovery that is past its deadline gives way to a new epoch.
if recovery ~= '' and now > (tonumber(string.match(recovery, '^%d+ %S+ (%d+)') or '') or 0) then abandonRecovery('absent') end
