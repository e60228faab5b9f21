// The headline: everything that is wrong, the worst first.

const tones = ["normal", "warning", "error", "severe"]; // which are also the levels
const notableShare = 0.01; // a smaller share of failures is not shown, since callers that cancel always cause a few

function effectOf(level, manual) {
  return {
    normal: "",
    warning: "The caches affected answer with stale values at once and renew them in the background. Scheduled warm-ups and filter rebuilds wait.",
    error: "Optional caches have stopped loading: what they have not cached gets a fallback or an error. Core caches still load.",
    severe: `No cache loads${manual ? " at all" : ", but for a few trials"}. What is not cached gets its fallback, or an error.`,
  }[level];
}

// A concern is one problem for the banner to show: { tone, title, detail }. One without a detail can be the
// headline, but is not listed under it. A detail is not capitalized, since it may begin with a name.

// levelConcerns reports a level other than normal, and a worse one that a held level hides. It leaves out the automatic
// level if this instance reports among others, because the banner then already says how many instances are at that level.
function levelConcerns(status) {
  const { level, manual, automatic, instance } = status;
  const reporting = reportingInstances(status);
  const listed = reporting.length > 1 && reporting.some((one) => one.name === instance);
  return [
    level !== "normal" && (manual || !listed) && { tone: level, title: `The level is ${manual ? "held at " : ""}${level}` },
    worseLevel(status) !== level && !listed && { tone: automatic, title: `The level would be ${automatic} if it were not held` },
  ];
}

function redisConcern(status) {
  const { redis } = status;
  if (isPartlyDown(redis)) {
    const addresses = shardsDown(redis).map((shard) => shard.address || "an unknown shard");
    return { tone: "warning", title: "Part of Redis is down", detail: `No answer from ${listOf(addresses)}.` };
  }
  if (isRedisDown(redis)) {
    return { tone: "warning", title: "Redis is down", detail: "This instance gets no answer from it, so the state of the other instances is unknown." };
  }
  // The log is read again only a moment after Redis has come back.
  return redisReturnConcern(status) || redis?.up && !redis.following &&
    { tone: "warning", title: "Other instances' writes are not arriving", detail: "This instance may serve old values." };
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

function showLevel({ level, reason, manual, automatic, history: changes }) {
  const since = changes.length ? ` since ${clock(changes.at(-1).at)}` : "";
  $("#level").className = level;
  setText($("#level"), level);
  setText($("#origin"), manual ? `set by hand${since}; by itself it would be ${automatic}` : `automatic${since}`);
  setText($("#reason"), reason === (manual ? "set by hand" : "all is well") ? "" : plainReason(reason, manual));
  setText($("#effect"), effectOf(level, manual));
}

function showHeadline(status) {
  // Among concerns of the same tone the first wins, so a cause comes before its effects.
  const concerns = [
    redisConcern, levelConcerns, degradedConcerns, readConcerns, overloadConcern, tenantConcern, fleetConcerns,
    slowRedisConcern, feedConcerns, missingConcern, unknownConcern, switchConcern, unreachedConcern, capacityConcern, warningConcern,
  ]
    .flatMap((find) => find(status))
    .filter(Boolean)
    .sort((a, b) => tones.indexOf(b.tone) - tones.indexOf(a.tone));
  const worst = concerns.find(({ tone }) => tone !== "normal") || unknownConcern(status) ||
    { tone: "normal", title: fleet ? "All is well" : "Asking for the reports…" };
  $("#banner").className = worst.tone;
  setText($("#headline"), worst.title);
  document.title = `${worst.title} · ${status.group} · tiercache`;
  fill($("#concerns"), concerns.filter(({ detail }) => detail).map(({ tone, title, detail }) =>
    el("li", tone, title !== worst.title && el("b", "", `${title}. `), detail)));
  showLevel(status);
}

