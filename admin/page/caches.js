// Each cache's figures, and the tools for the chosen one.

const chosen = () => $("#cache").value;

function cacheRow(cache) {
  const rate = (...counters) => recentRate(cache.name, ...counters);
  const reads = recentReads(cache.name);
  const perSecond = (n, tone) => [Number.isNaN(n) ? "–" : figure(n), n > 0 && tone];
  const share = (counter, tone) => [reads ? percent(rate(counter) / reads) : "–", rate(counter) > 0 && tone];
  const name = el("td", "", el("b", "", cache.name));
  if (cache.optional) name.append(el("span", "tag", "optional"));
  if (cache.static) name.append(el("span", "tag bad", "static"));
  else if (cache.pass_through) name.append(el("span", "tag warn", "passed through"));
  // A breaker stays open after the database is back, until its cache next needs a load.
  const breakerTone = cache.breaker === "closed" ? "good" : rate("failed", "refused") > 0 ? "bad" : "dim";
  const cells = [
    [{ closed: "in use", open: "paused", "half-open": "on trial" }[cache.breaker], breakerTone],
    perSecond(reads),
    share("l1"), share("l2"), share("stale", "warn"), share("fallback", "warn"), share("errors", "bad"),
    perSecond(rate("succeeded", "failed")), perSecond(rate("refused"), "warn"),
    [`${figure(cache.l1.entries)} · ${cache.l1.too_small ? "too small" : `${percent(cache.l1.fill)} full`}`, cache.l1.too_small && "warn"],
    cache.filter ? (cache.filter.state === "ready" ? ["on", "good"] : ["waiting", "warn"]) : ["–"],
  ];
  return tableRow($("#caches"), cache.name, name, cells);
}

function describeFilter(filter, { redis, feeds }) {
  if (!filter) return [el("p", "", "This cache has none.")];
  const byFeed = feeds.length > 0 && (!redis || redis.following);
  const state = {
    ready: "Turning absent keys away",
    unbuilt: "Letting all reads through: not built yet",
    incomplete: "Letting all reads through: it may have missed writes",
    "cut-off": `Letting all reads through: ${byFeed ? "a feed may have missed writes" : "cut off from other instances' writes"}`,
    "too-old": "Letting all reads through: too old",
  }[filter.state];
  const size = `It holds about ${plural(filter.keys, "key")}, is ${percent(filter.fill)} full, and has turned away ${plural(filter.rejections, "read")}.`;
  const built = filter.building ? " Building now." : filter.built_at && ` Built at ${clock(filter.built_at)}.`;
  return [el("p", "", `${state}. ${size}`, built), filter.last_error && explained(filter.last_error, "The last build failed: ")];
}

function showCaches(status) {
  const { caches } = status;
  fill($("#caches tbody"), caches.map(cacheRow));
  const was = chosen();
  fill($("#cache"), caches.map(({ name }) => keyed(name, el("option", "", name))));
  if (chosen() !== was) forgetKeys();
  const cache = caches.find(({ name }) => name === chosen());
  $("#tools").hidden = !cache;
  if (!cache) return;
  showCapacity(cache);
  fill($("#filter"), describeFilter(cache.filter, status));
  $("#rebuild").hidden = !cache.filter;
  showWarmup(cache.warmup);
  if (!document.hidden) refreshKeys();
}

function clearCache(cache) {
  ask({
    question: `Clear ${cache}?`,
    consequence: "Every entry goes, stale ones too. Reads go to the database, within its budget, until the cache is warm again. This cannot be undone.",
    verb: "Clear",
  }, (answer) => invalidate("POST", cachePath(cache, "clear"), JSON.stringify(answer)));
}

function chooseCache(name) {
  $("#cache").value = name;
  forgetKeys();
  showCaches(latest);
}

function wireCaches() {
  const chosenCache = () => latest.caches.find(({ name }) => name === chosen());
  $("#cache").onchange = () => chooseCache(chosen());
  $("#rebuild").onclick = () => change("POST", cachePath(chosen(), "filter/rebuild"));
  $("#pass-one").onclick = () => passThrough(cachePath(chosen(), "pass-through"), chosen(), [chosenCache()]);
  $("#static-one").onclick = () => goStatic(cachePath(chosen(), "static"), chosen(), [chosenCache()]);
  $("#clear").onclick = () => clearCache(chosen());
  $("#resize").onclick = () => resize(chosenCache());
}
