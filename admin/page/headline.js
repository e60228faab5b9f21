// The headline: everything that is wrong, the worst first.

const tones = ["normal", "warning", "error", "severe"]; // which are also the levels
const notableShare = 0.01; // a smaller share of failures is not shown, since callers that cancel always cause a few

function effectOf(level, manual) {
  return {
    normal: "",
    warning: "The caches affected answer with stale values at once and renew them in the background. Scheduled warm-ups and filter rebuilds wait.",
    error: "Optional caches have stopped loading: what they have not cached gets a fallback or an error. Essential caches still load.",
    severe: `No cache loads${manual ? " at all" : ", but for a few trials"}. What is not cached gets its fallback, or an error.`,
  }[level];
}

// A concern is one problem for the banner to show: { tone, title, detail }. One without a detail can be the
// headline, but is not listed under it. A detail is not capitalized, since it may begin with a name.

// levelConcern reports a level other than normal. It leaves out an automatic level if the fleet lists this instance
// among others, because the banner then already says how many instances are at that level.
function levelConcern(status) {
  const { level, manual, instance } = status;
  const all = instancesOf(status);
  const listed = all.length > 1 && all.some((one) => one.name === instance && isReporting(one));
  return level !== "normal" && (manual || !listed) && { tone: level, title: `The level is ${manual ? "held at " : ""}${level}` };
}

function readConcerns({ caches }) {
  const affected = (counter) => caches
    .map(({ name }) => [name, recentRate(name, counter) / recentReads(name)])
    .filter(([, share]) => share >= notableShare)
    .sort(([, a], [, b]) => b - a);
  const shares = (found) => `${listOf(found.map(([name, share]) => `${percent(share)} in ${name}`))}.`;
  const failing = affected("errors");
  const fallingBack = affected("fallback");
  return [
    failing.length > 0 && { tone: failing[0][1] >= 0.5 ? "severe" : "error", title: "Reads are failing", detail: shares(failing) },
    fallingBack.length > 0 && { tone: "warning", title: "Reads are getting fallbacks", detail: shares(fallingBack) },
  ];
}

function redisConcern({ redis }) {
  if (isPartlyDown(redis)) {
    const addresses = shardsDown(redis).map((shard) => shard.address || "an unknown shard");
    return { tone: "warning", title: "Part of Redis is down", detail: `No answer from ${listOf(addresses)}.` };
  }
  return redis?.up && !redis.following && { tone: "warning", title: "Other instances' writes are not arriving", detail: "This instance may serve old values." };
}

function slowRedisConcern({ redis }) {
  if (!redis?.slow) return false;
  const slow = shardsSlow(redis).map(({ address, round_trip_ns: trip }) => `${millis(trip)} to ${address || "an unknown shard"}`);
  const trips = redis.shards.length > 1 ? listOf(slow) : millis(redis.round_trip_ns);
  const title = slow.length < redis.shards.length ? "Part of Redis is slow" : "Redis is slow";
  return { tone: "warning", title, detail: `A typical round trip takes ${trips}. Writes, and reads that miss L1, wait for it.` };
}

// A warning never leaves the status, so only a recent one colours the page.
function warningConcern({ caches, now }) {
  const all = caches.flatMap((cache) => cache.warnings);
  const recent = all.some((warning) => isRecent(warning.last_at, now));
  const title = plural(all.length, recent ? "warning" : "earlier warning");
  return all.length > 0 && { tone: recent ? "warning" : "normal", title, detail: "See the notes under Caches." };
}

function showLevel({ level, reason, manual, automatic, history: changes, now }) {
  const since = changes.length ? ` for ${span(secondsBetween(changes.at(-1).at, now))}` : "";
  $("#level").className = level;
  setText($("#level"), level);
  setText($("#origin"), manual ? `set by hand${since}; by itself it would be ${automatic}` : `automatic${since}`);
  setText($("#reason"), reason === "all is well" && !manual ? "" : plainReason(reason, manual));
  setText($("#effect"), effectOf(level, manual));
}

function showHeadline(status) {
  const concerns = [
    levelConcern, degradedConcerns, readConcerns, overloadConcern, tenantConcern, fleetConcerns,
    redisConcern, slowRedisConcern, feedConcerns, switchConcern, unreachedConcern, warningConcern,
  ]
    .flatMap((find) => find(status))
    .filter(Boolean)
    .sort((a, b) => tones.indexOf(b.tone) - tones.indexOf(a.tone));
  const worst = concerns.find(({ tone }) => tone !== "normal") ?? { tone: "normal", title: fleet || !status.redis ? "All is well" : "Asking for the other instances…" };
  $("#banner").className = worst.tone;
  setText($("#headline"), worst.title);
  document.title = `${worst.title} · ${status.group} · tiercache`;
  fill($("#concerns"), concerns.filter(({ detail }) => detail).map(({ tone, title, detail }) =>
    el("li", tone, title !== worst.title && el("b", "", `${title}. `), detail)));
  showLevel(status);
}

