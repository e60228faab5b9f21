-- The open recovery, or ''. A recovery belongs to its epoch: a new one, whoever began it, has made it needless.
local recovery = tonumber(string.match(storedRecovery, '^%d+') or '') == epoch and storedRecovery or ''

-- Unless the recovery is from an empty restart, Redis has gone back in time.
local function abandonRecovery(cause) beginEpoch(cause, string.match(recovery, '^%d+ %S+ %d+ (%d+)') == '0') end
