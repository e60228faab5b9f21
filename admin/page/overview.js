// The level, the health of each part, and the history.

const levels = ["normal", "warning", "error", "severe"];

function effectOf(level, manual) {
  return {
    normal: "Every cache loads from the database. A failed call falls to the next tier, or to a stale value.",
    warning: "The caches affected answer with stale values at once and renew them in the background. Scheduled warm-ups and filter rebuilds wait.",
    error: "Optional caches have stopped loading: what they have not cached gets a fallback or an error. Core caches still load.",
    severe: `No cache loads${manual ? " at all" : ", but for a few probes"}. What is not cached gets its fallback, or an error.`,
  }[level];
}

function showLevel({ level, reason, manual, automatic, history: changes, now }) {
  const since = changes.length ? `, for ${span(secondsBetween(changes.at(-1).at, now))}` : "";
  $("#banner").className = level;
  setText($("#level"), level);
  setText($("#origin"), manual ? `set by hand${since}; by itself it would be ${automatic}` : `automatic${since}`);
  setText($("#reason"), manual ? reason : sentence(reason));
  setText($("#effect"), effectOf(level, manual));
  [...$("#ladder").children].forEach((step, i) => step.classList.toggle("reached", i <= levels.indexOf(level)));
}

function showTile(name, [tone, headline, detail]) {
  const tile = $(`#tile-${name}`);
  $("strong", tile).className = tone;
  setText($("strong", tile), headline);
  setText($("p", tile), detail);
}

function databaseHealth({ caches }) {
  const tripped = caches.filter((cache) => cache.breaker !== "closed");
  if (!tripped.length) return ["good", "All closed", "No breaker is holding loads back."];
  return ["bad", `${tripped.length} of ${caches.length} open`, `Only probes load for ${tripped.map((cache) => cache.name).join(", ")}.`];
}

function redisHealth({ redis, now }) {
  if (!redis) return ["dim", "None", "This group is L1 alone."];
  if (!redis.up) return ["bad", "Down", `Its breaker is open. ${redis.last_error ?? ""}`];
  if (!redis.following) return ["bad", "Cut off", `Other instances' writes are not arriving. ${redis.last_error ?? ""}`];
  if (redis.bypassed) return ["warn", "Bypassed", "Reads skip it. Writes and switches go on."];
  const errorAge = redis.last_error_at ? secondsBetween(redis.last_error_at, now) : Infinity;
  if (errorAge < 60) return ["warn", "Up", `${span(errorAge)} ago: ${redis.last_error}`];
  return ["good", "Up", `Breaker closed. Log lag ${whole(redis.log_lag_ns / 1e6)} ms.`];
}

function outboxHealth({ redis, outbox }) {
  if (!redis) return ["dim", "None", "Writes hold in this process only."];
  if (!outbox) return ["good", "Empty", "Redis has every write."];
  return ["warn", plural(outbox, "write"), "Until Redis gets them, other instances may serve old values."];
}

function budgetHealth({ budget, instances }) {
  const slots = `${budget.running} of ${budget.max_concurrent} slots in use, ${budget.waiting} waiting.`;
  const tone = budget.waiting ? "warn" : "";
  const last = samples.at(-1);
  const loads = last ? figure(groupRate(last, "succeeded") + groupRate(last, "failed")) : "–";
  if (!budget.rate) return [tone, loads, `No rate limit. ${slots}`];
  return [tone, `${loads} of ${figure(budget.share)}`, `Budget ${figure(budget.rate)} for ${plural(instances, "instance")}. ${slots}`];
}

function showHistory({ history: changes }) {
  const today = new Date().toDateString();
  const items = changes.map(({ at, from, to, reason, manual }) => {
    const day = new Date(at).toDateString();
    return el("li", "",
      el("time", "dim", day === today ? clock(at) : `${day} ${clock(at)}`),
      el("span", `tag ${to}`, `${from} → ${to}${manual ? ", by hand" : ""}`),
      el("p", "", reason));
  });
  fill($("#history"), items.length ? items.reverse() : [el("li", "dim", "The level has not changed since this instance started.")]);
}

function showOverview(status) {
  document.title = `${status.level.toUpperCase()} · ${status.group} · tiercache`;
  setText($("#identity"), `group ${status.group} · instance ${status.instance}`);
  showLevel(status);
  showTile("database", databaseHealth(status));
  showTile("redis", redisHealth(status));
  showTile("outbox", outboxHealth(status));
  showTile("budget", budgetHealth(status));
  showHistory(status);
}

