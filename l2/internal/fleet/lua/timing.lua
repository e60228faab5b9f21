-- Heartbeats come at least twice a second. An instance was running at some moment if its last one was at most RUNNING_MS before.
local RUNNING_MS = 1200
-- A silence is at least SILENCE_MS without any heartbeat. It was an outage if an instance spent FAILING_MS of it trying to reach Redis.
local SILENCE_MS, FAILING_MS = 1500, 500

