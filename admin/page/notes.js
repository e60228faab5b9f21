// The notes under the table of caches: errors, warnings, audit results and the state of Redis's shards.

const isRecent = (time, now) => secondsBetween(time, now) < 10 * 60;

function warningNote({ message, count, last_at: at }, now) {
  return el("p", isRecent(at, now) && "warn", `${sentence(message)} `, el("span", "dim", `${plural(count, "time")}, last ${ago(at, now)}.`));
}

function auditNote({ right, wrong }) {
  const checked = right + wrong;
  if (!checked) return el("p", "dim", "The audit has not yet compared an answer with the database.");
  const share = Math.floor((10000 * right) / checked) / 100; // rounded down, so that it is never 100% if an answer was wrong
  return el("p", wrong > 0 && "warn", `${share}% of answers were right: ${whole(right)} of ${whole(checked)} that the audit compared with the database.`);
}

function unauditedNote(caches) {
  const names = caches.filter(({ audit }) => !audit).map(({ name }) => name);
  const which = names.length > 1 && names.length === caches.length ? "every cache" : listOf(names);
  return names.length > 0 && el("p", "dim", `Off for ${which}, so wrong answers there would go unnoticed. Config.Audit turns it on.`);
}

// A cache's lag is the longest of the log's, its own feeds' and its sources' feeds'. The status reads
// them one after another, so the cause is the one that comes close.
function causeOfLag({ name, lag_ns: lag }, { redis, feeds }) {
  const explains = (part) => part > lag - 0.5e9;
  if (!feeds.length || explains(redis?.log_lag_ns ?? 0)) return "Other instances' writes have not arrived";
  const own = feeds.find(({ caches }) => caches.some((cache) => cache.name === name && explains(cache.lag_ns)));
  return own ? `The feed ${own.slot} may have missed writes` : "This cache is built from one whose feed may have missed writes";
}

function lagNote(cache, status) {
  const { lag_ns: lag, max_lag_ns: most, checks } = cache;
  const unheard = `${causeOfLag(cache, status)} for ${millis(lag)}`;
  if (most && lag > most) return el("p", "bad", `${unheard}, which is more than this cache allows. Each read asks the database, or fails.`);
  if (lag < 10e9) return el("p", "warn", `${unheard}, so answers may be that old.`);
  const waiting = checks.waiting > 0 ? ` Waiting for their turn: ${plural(checks.waiting, "key")}.` : "";
  return el("p", "warn", `${unheard}. Entries in use are being compared with the database, as far as they can be.${waiting}`);
}

function cacheNotes(cache, status) {
  const { now } = status;
  const failure = cache.last_error && explained(cache.last_error, `The last failed load, ${ago(cache.last_error_at, now)}: `);
  return [
    failure && el("div", isRecent(cache.last_error_at, now) ? "bad" : "dim", failure),
    cache.lag_ns >= 1e9 && lagNote(cache, status),
    cache.backing_off > 0 && el("p", "warn", `Loads keep failing for ${plural(cache.backing_off, "key")} while others succeed, so those are tried less often.`),
    ...cache.warnings.map((warning) => warningNote(warning, now)),
    cache.audit && auditNote(cache.audit),
  ];
}

function shardNote({ address, up, slow, round_trip_ns: trip, failures, last_error: error }) {
  const health = slow ? `slow, at ${millis(trip)} a round trip` : "up";
  const state = `${address || "An unknown shard"} is ${up ? health : "down"}${failures ? `, after ${plural(failures, "failure")}` : ""}. `;
  return keyed(address, el("div", up ? slow && "warn" : "bad", error && !up ? explained(error, state) : state));
}

// redisNotes lists a Cluster's shards, those that are down or slow first. A single server needs no list: the Redis tile describes it.
function redisNotes({ replays, replayed, losses, shards }) {
  return [
    ...(shards.length > 1 ? shards.toSorted((a, b) => a.up - b.up || b.slow - a.slow).map(shardNote) : []),
    replays > 0 && el("p", "", `Redis lost recent writes ${plural(replays, "time")}, and the fleet sent them again; this instance sent ${whole(replayed)}.`),
    losses > 0 && el("p", "", `Redis lost all its entries ${plural(losses, "time")} since this instance started.`),
  ];
}

function showNotes(status) {
  const { caches, redis } = status;
  const subjects = [
    ...caches.map((cache) => [cache.name, cacheNotes(cache, status)]),
    ["Audit", [unauditedNote(caches)]],
    ["Redis", redis ? redisNotes(redis) : []],
  ];
  fill($("#notes"), subjects.map(([name, notes]) => notes.some(Boolean) && keyed(name, el("li", "", el("b", "", name), el("div", "", ...notes)))));
}

