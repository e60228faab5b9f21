// The tiles that show the health of each part, and the history of the level.

function showTile(name, [tone, headline, ...details]) {
  const tile = $(`#tile-${name}`);
  $("strong", tile).className = tone;
  setText($("strong", tile), headline);
  fill($("div", tile), details.map((detail) => (typeof detail === "string" ? el("p", "", detail) : detail)));
}

// databaseHealth takes its colour from the automatic level, unless only Redis has raised that. A breaker
// cannot give the colour: it stays open after the database is back, until its cache next needs a load.
function databaseHealth(status) {
  const { caches, budget, level, automatic } = status;
  const { cause, recovering } = levelsOf(status);
  const paused = caches.filter((cache) => cache.breaker !== "closed").map((cache) => cache.name);
  const loads = (...counters) => sum(caches.map(({ name }) => recentRate(name, ...counters) || 0));
  const failed = loads("failed") / loads("failed", "succeeded");
  const failing = failed >= notableShare && `${percent(failed)} of loads fail`;
  const lowered = isLimitLowered(budget) && "Fewer loads may run at once until it recovers.";

  if (automatic === "normal" || cause === "redis") {
    const waiting = paused.length > 0 && `Loads were paused for ${listOf(paused)}, and resume once a trial succeeds.`;
    if (lowered) return ["warn", "Overloaded", lowered, waiting];
    if (failing) return ["", failing, "That has not raised the level.", waiting];
    if (status.manual && level !== "normal") return ["", "No sign of trouble", `The level is held at ${level} by hand.`, waiting];
    return ["good", "In use", waiting || "No cache has paused its loads."];
  }
  const tone = automatic === "warning" ? "warn" : "bad";
  const why = !status.manual && plainReason(status.reason, false);
  if (recovering) return [tone, "Recovering", "The level steps down by itself."];
  if (paused.length) return [tone, `${paused.length} of ${plural(caches.length, "cache")} paused`, `Too many loads failed for ${listOf(paused)}. A few are tried until it recovers.`];
  if (cause === "overload") return [tone, "Overloaded", why, lowered];
  return [tone, failing || (cause ? "Loads have failed" : "In trouble"), why, lowered];
}

const shardsDown = (redis) => (redis?.shards ?? []).filter((shard) => !shard.up);
const shardsSlow = (redis) => redis.shards.filter((shard) => shard.slow);
const isPartlyDown = (redis) => shardsDown(redis).length > 0 && redis.shards.some((shard) => shard.up);
const isRedisDown = (redis) => Boolean(redis) && !redis.up && !isPartlyDown(redis);

function redisHealth({ redis, now }) {
  if (!redis) return ["dim", "None", "This group caches in its own memory only."];
  const why = redis.last_error && explained(redis.last_error, `${ago(redis.last_error_at, now)}: `);
  if (isPartlyDown(redis)) {
    return ["bad", `${shardsDown(redis).length} of ${redis.shards.length} shards down`, "Reads skip those, and use the others.", !redis.following && "Other instances' writes are not arriving."];
  }
  if (!redis.up) return ["bad", "Down", "Reads skip it until it answers again.", why];
  if (!redis.following) return ["bad", "Cut off", "Other instances' writes are not arriving.", why];
  if (redis.bypassed) return ["warn", "Bypassed", "Reads skip it. Writes and switches go on."];
  if (redis.slow) {
    const state = redis.shards.length > 1 ? `${shardsSlow(redis).length} of ${redis.shards.length} shards slow` : "Slow";
    return ["warn", state, `A typical round trip takes ${millis(redis.round_trip_ns)}.`];
  }
  if (why && secondsBetween(redis.last_error_at, now) < 60) return ["warn", "Up", why];
  return ["good", redis.shards.length > 1 ? `${redis.shards.length} shards up` : "Up", redis.log_lag_ns ? `Other instances' writes arrive ${millis(redis.log_lag_ns)} late.` : "Other instances' writes arrive on time."];
}

function outboxHealth({ redis, outbox }) {
  if (!redis) return ["dim", "None", "Writes hold in this process only."];
  if (!outbox) return ["good", "None", "Redis has every write."];
  return ["warn", plural(outbox, "write"), "Until Redis gets them, other instances may serve old values.",
    redis.outbox_bytes > 0 && `They take ${bytes(redis.outbox_bytes)} of memory.`];
}

function budgetHealth(status) {
  const { budget, instances } = status;
  const most = isLimitLowered(budget) ? `${budget.limit}, lowered from ${budget.max_concurrent}` : budget.max_concurrent;
  const running = `${budget.running} running (at most ${most}), ${budget.waiting} waiting.`;
  const tone = budget.waiting || isLimitLowered(budget) ? "warn" : "";
  const last = samples.at(-1);
  const loads = last ? figure(groupRate(last, "succeeded") + groupRate(last, "failed")) : "–";
  if (!budget.rate) return [tone, loads, `No rate is set. ${running}`];
  const heard = instancesOf(status).filter((one) => !one.silent).length;
  return [tone, `${loads} of ${figure(budget.share)}`, `The budget is ${figure(budget.rate)} for ${plural(instances, "instance")}. ${running}`,
    instances > heard && instancesOf(status).some((one) => one.silent) && "An instance that has stopped keeps its share for up to a minute."];
}

function showHistory({ history: changes }) {
  const items = changes.map(({ at, from, to, reason, manual }) => el("li", "",
    el("time", "dim", clock(at)),
    el("span", `tag ${to}`, `${from} → ${to}${manual ? ", by hand" : ""}`),
    el("p", "", plainReason(reason, manual))));
  fill($("#history"), items.length ? items.reverse() : [el("li", "dim", "The level has not changed since this instance started.")]);
}

function showOverview(status) {
  setText($("#identity"), `group ${status.group} · instance ${status.instance}`);
  showTile("database", databaseHealth(status));
  showTile("redis", redisHealth(status));
  showTile("outbox", outboxHealth(status));
  showTile("budget", budgetHealth(status));
  showHistory(status);
}

