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

-- Lists those who were running as silent from now on, unless they are awaited for another reason.
local function awaitSilent(running)
  local isRunning, entries = {}, {}
  for _, name in ipairs(running) do isRunning[name] = true end
  awaited = string.gsub(awaited, ' ([^ =]+)=(%a)%d+', function(name, reason)
    if reason ~= SILENT then isRunning[name] = nil end
    return isRunning[name] and ''
  end)
  for name in pairs(isRunning) do entries[#entries + 1] = entryText(name, SILENT, now) end
  table.sort(entries)
  awaited = awaited .. table.concat(entries)
end

-- Drops the instances that have been silent for waitMs without a sign of an outage. With outage, those
-- that were listed by the end of the silence are awaited for that. No time stays ahead of a clock that was set back.
local function review(waitMs, outage)
  local DROPPED, anyDropped, forOutage = '=dropped', false, '=' .. OUTAGE .. digits(silenceEnd)
  awaited = string.gsub(awaited, '=%a%d+', function(entry)
    if entry == forOutage and silenceEnd <= now then return end
    local reason, since = string.sub(entry, 2, 2), tonumber(string.sub(entry, 3))
    if reason == SILENT and now - since > waitMs then
      anyDropped = true
      return DROPPED
    end
    if outage and since <= silenceEnd then return '=' .. OUTAGE .. digits(math.min(silenceEnd, now)) end
    if since > now then return '=' .. reason .. digits(now) end
  end)
  if anyDropped then awaited = string.gsub(awaited, ' [^ =]+' .. DROPPED, '') end
end

-- The caller is on the roster until listedUntil, and has been failing to reach Redis for the last failingMs.
local function noteOutage(listedUntil, memberMs, failingMs, waitMs)
  if restarted then unset('restarted1') end
  if epoch ~= storedEpoch then return end -- this heartbeat has begun an epoch, which leaves nothing to wait for

  -- The roster is long. It need not be read if the caller's last heartbeat, or the one that ended a silence, was a moment ago.
  if restarted or now - (listedUntil - memberMs) >= SILENCE_MS and math.abs(now - silenceEnd) >= SILENCE_MS then
    local last, running = lastRunning(memberMs)
    if restarted or now - last >= SILENCE_MS then
      silenceEnd = now
      awaitSilent(running)
    end
    -- No instance can say what the former server had. The name '-' stands for that.
    if restarted and not running[1] and not string.find(awaited, ' -=', 1, true) then awaited = awaited .. entryText('-', OUTAGE, now) end
  end

  -- The heartbeat that ends a silence may be an old one that has lain in a socket, so the evidence can come with a later one.
  local failingSince = now - failingMs
  review(waitMs, restarted or silenceEnd - failingSince >= FAILING_MS)
end

