// The tiles that show the health of each part, and the history of the level.

function showTile(name, [tone, headline, ...details]) {
  const tile = $(`#tile-${name}`);
  $("strong", tile).className = tone;
  setText($("strong", tile), headline);
  fill($("div", tile), details.map((detail) => (typeof detail === "string" ? el("p", "", detail) : detail)));
}

function databaseHealth({ caches, budget }) {
  const paused = caches.filter((cache) => cache.breaker !== "closed").map((cache) => cache.name);
  if (paused.length) {
    return ["bad", `${paused.length} of ${plural(caches.length, "cache")} paused`, `Too many loads failed for ${listOf(paused)}. A few are tried until it recovers.`];
  }
  const loads = (...counters) => sum(caches.map(({ name }) => recentRate(name, ...counters) || 0));
  const failing = loads("failed") / loads("failed", "succeeded");
  const overload = isLimitLowered(budget) && "Fewer loads may run at once until it recovers.";
  if (failing >= notableShare) return ["bad", `${percent(failing)} of loads fail`, overload || "No cache has paused its loads."];
  return overload ? ["warn", "Overloaded", overload] : ["good", "In use", "No cache has paused its loads."];
}

const shardsDown = (redis) => (redis?.shards ?? []).filter((shard) => !shard.up);
const shardsSlow = (redis) => redis.shards.filter((shard) => shard.slow);
const isPartlyDown = (redis) => shardsDown(redis).length > 0 && redis.shards.some((shard) => shard.up);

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

function budgetHealth({ budget, instances }) {
  const most = isLimitLowered(budget) ? `${budget.limit}, lowered from ${budget.max_concurrent}` : budget.max_concurrent;
  const running = `${budget.running} running (at most ${most}), ${budget.waiting} waiting.`;
  const tone = budget.waiting || isLimitLowered(budget) ? "warn" : "";
  const last = samples.at(-1);
  const loads = last ? figure(groupRate(last, "succeeded") + groupRate(last, "failed")) : "–";
  if (!budget.rate) return [tone, loads, `No rate is set. ${running}`];
  return [tone, `${loads} of ${figure(budget.share)}`, `The budget is ${figure(budget.rate)} for ${plural(instances, "instance")}. ${running}`];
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

