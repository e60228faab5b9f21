-- Finds outages of Redis, and lists the instances that must come back from them. Call noteOutage before the caller's place on
-- the roster is renewed, since the roster is what shows when each instance made its last heartbeat.

-- Returns the time of the fleet's last heartbeat, and the instances that were running then.
local function lastRunning(memberMs)
  local all, last, names = redis.call('HGETALL', roster), 0, {}
  for i = 2, #all, 2 do last = math.max(last, tonumber(all[i]) or 0) end
  for i = 2, #all, 2 do
    if (tonumber(all[i]) or 0) >= last - RUNNING_MS then names[#names + 1] = all[i - 1] end
  end
  return last - memberMs, names
end

-- The caller is on the roster until listedUntil, and has been failing to reach Redis for the last failingMs.
local function noteOutage(listedUntil, memberMs, failingMs, waitMs)
  for name, entry in pairs(awaited) do
    if entry.reason == SILENT and now - entry.since > waitMs then awaited[name] = nil end
  end
  if restarted then unset('restarted1') end
  if epoch ~= storedEpoch then return end -- this heartbeat has begun an epoch, which leaves nothing to wait for

  if restarted or now - (listedUntil - memberMs) >= SILENCE_MS then
    local last, running = lastRunning(memberMs)
    if restarted or now - last >= SILENCE_MS then
      silenceEnd = now
      for _, name in ipairs(running) do
        if not awaited[name] or awaited[name].reason == SILENT then awaited[name] = {reason = SILENT, since = now} end
      end
    end
    -- No instance can say what the former server had. The name '-' stands for that.
    if restarted and not running[1] then awaited['-'] = {reason = OUTAGE, since = now} end
  end

  -- The heartbeat that ends a silence may be an old one that has lain in a socket, so the evidence can come with a later one.
  local failingSince = now - failingMs
  if restarted or silenceEnd - failingSince >= FAILING_MS then
    for _, entry in pairs(awaited) do
      if entry.since <= silenceEnd then entry.reason, entry.since = OUTAGE, silenceEnd end
    end
  end
end

