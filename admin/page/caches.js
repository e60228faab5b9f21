// Each cache's figures, and the tools for the chosen one.

const hotKeysShown = 8;
const hotKeysPeriodMillis = 30000; // finding them visits all of L1
let hotKeysAskedAt = -Infinity;

const chosen = () => $("#cache").value;

function cacheRow(cache) {
  const rate = (...counters) => recentRate(cache.name, ...counters);
  const reads = rate("l1", "l2", "source", "fallback", "errors");
  const perSecond = (n, tone) => [Number.isNaN(n) ? "–" : figure(n), n > 0 && tone];
  const share = (counter, tone) => [reads ? percent(rate(counter) / reads) : "–", rate(counter) > 0 && tone];
  const name = el("td", "", el("b", "", cache.name));
  if (cache.optional) name.append(el("span", "tag", "optional"));
  if (cache.static) name.append(el("span", "tag bad", "static"));
  const cells = [
    [cache.breaker, cache.breaker === "closed" ? "good" : "bad"],
    perSecond(reads),
    share("l1"), share("l2"), share("stale", "warn"), share("fallback", "warn"), share("errors", "bad"),
    perSecond(rate("succeeded", "failed")), perSecond(rate("refused"), "warn"),
    [`${figure(cache.l1.entries)} · ${percent(cache.l1.fill)} full`],
    cache.filter ? [cache.filter.state, cache.filter.state === "ready" ? "good" : "warn"] : ["–"],
  ];
  const headings = $("#caches thead tr").children;
  return el("tr", "", name, ...cells.map(([text, tone], i) => {
    const cell = el("td", tone, text);
    cell.dataset.label = headings[i + 1].textContent;
    return cell;
  }));
}

function describeFilter(filter) {
  if (!filter) return "This cache has none.";
  const state = {
    ready: "Turning absent keys away",
    unbuilt: "Letting all reads through: not built yet",
    incomplete: "Letting all reads through: it may have missed writes",
    "cut-off": "Letting all reads through: cut off from other instances' writes",
    "too-old": "Letting all reads through: too old",
  }[filter.state];
  return [
    `${state}.`,
    `About ${plural(filter.keys, "key")}, ${percent(filter.fill)} full, ${plural(filter.rejections, "rejection")}.`,
    filter.building ? "Building now." : filter.built_at && `Built at ${clock(filter.built_at)}.`,
    filter.last_error && `The last build failed: ${filter.last_error}`,
  ].filter(Boolean).join(" ");
}

function describeWarmup(p) {
  const state = { running: "Running", done: "Done", full: "Stopped with L1 full", failed: "Failed", cancelled: "Cancelled" }[p.state];
  const outcomes = [
    [p.loaded, "loaded"], [p.from_redis, "from Redis"], [p.cached, "already cached"], [p.absent, "absent"],
    [p.failed, "failed"], [p.invalid, "invalid"], [p.skipped, "skipped"],
  ].filter(([n]) => n).map(([n, what]) => `${whole(n)} ${what}`);
  return [
    `${state}${p.ended_at ? ` at ${clock(p.ended_at)}` : ""} (${p.trigger}):`,
    `${p.total ? `${whole(p.done)} of ${plural(p.total, "key")}` : plural(p.done, "key")}.`,
    outcomes.length && `${outcomes.join(", ")}.`,
    p.ended_at && `${whole(p.resident)} in L1.`,
    p.state === "failed" && p.error,
  ].filter(Boolean).join(" ");
}

function showWarmup(warmup) {
  const progress = warmup?.progress;
  const bar = $("#warm-bar");
  $("#warm").disabled = Boolean(warmup?.running);
  $("#cancel-warm").hidden = !warmup?.running;
  bar.className = { done: "good", full: "warn", cancelled: "warn", failed: "bad" }[progress?.state] ?? "";
  if (warmup?.running && !progress.total) bar.removeAttribute("value");
  else bar.value = progress ? progress.done / (progress.total || progress.done || 1) : 0;
  setText($("#warm-state"), progress ? describeWarmup(progress) : "None has run on this instance.");
  fill($("#warm-problems"), (progress?.problems ?? []).slice(0, 5).map((p) => el("li", "", `Line ${p.line}: ${p.error}`)));
}

async function loadHotKeys() {
  const cache = chosen();
  hotKeysAskedAt = performance.now();
  let items;
  try {
    const { keys } = await api("GET", cachePath(cache, `hot?limit=${hotKeysShown}`));
    items = keys.map(({ key, escaped, heat }) => el("li", "",
      button("quiet", key, () => lookUp(cache, escaped)),
      Object.assign(el("progress"), { max: keys[0].heat || 1, value: heat, ariaHidden: true }),
      el("span", "", figure(heat))));
  } catch (error) {
    items = [el("li", "dim", `Not available: ${error.message}.`)];
  }
  if (cache === chosen()) $("#hot").replaceChildren(...(items.length ? items : [el("li", "dim", "No key has been read much of late.")]));
}

function describeCopy(copy) {
  if (!copy) return "nothing";
  const freshness = copy.stale ? `stale for ${span(-copy.fresh_for_seconds)}` : `fresh for ${span(copy.fresh_for_seconds)} more`;
  return `${copy.not_found ? "“no such row”" : "a value"}, ${span(copy.age_seconds)} old, ${freshness}${copy.suspect ? ", to be checked before use" : ""}`;
}

async function lookUp(cache, escapedKey) {
  const path = cachePath(cache, `keys?key=${escapedKey}`);
  let lines;
  try {
    const { key, l1, l2, l2_error: problem } = await api("GET", path);
    lines = [
      el("code", "", key),
      el("p", "", `L1: ${describeCopy(l1)}`),
      el("p", problem && "warn", `Redis: ${problem ?? describeCopy(l2)}`),
      button("danger", "Delete this key", () => change("DELETE", path).then(() => lookUp(cache, escapedKey))),
    ];
  } catch (error) {
    lines = [el("p", "bad", error.message)];
  }
  if (cache === chosen()) $("#found").replaceChildren(...lines);
}

function showCaches({ caches }) {
  fill($("#caches tbody"), caches.map(cacheRow));
  const was = chosen();
  fill($("#cache"), caches.map(({ name }) => el("option", "", name)));
  if (chosen() !== was) {
    if (caches.some(({ name }) => name === was)) $("#cache").value = was;
    else forgetChosenCache();
  }
  const cache = caches.find(({ name }) => name === chosen());
  $("#tools").hidden = !cache;
  if (!cache) return;
  setText($("#filter"), describeFilter(cache.filter));
  $("#rebuild").hidden = !cache.filter;
  showWarmup(cache.warmup);
  if (!document.hidden && performance.now() - hotKeysAskedAt > hotKeysPeriodMillis) loadHotKeys();
}

function forgetChosenCache() {
  $("#found").replaceChildren();
  $("#hot").replaceChildren();
  hotKeysAskedAt = -Infinity;
}

function wireCaches() {
  $("#cache").onchange = () => {
    forgetChosenCache();
    showCaches(latest);
  };
  $("#refresh-hot").onclick = loadHotKeys;
  $("#lookup").onsubmit = (event) => {
    event.preventDefault();
    lookUp(chosen(), encodeURIComponent($("#key").value));
  };
  $("#rebuild").onclick = () => change("POST", cachePath(chosen(), "filter/rebuild"));
  $("#warm").onclick = () => {
    const keys = $("#warm-keys").value;
    change("POST", cachePath(chosen(), `warmup?reload=${$("#reload").checked}`), keys.trim() ? keys : undefined);
  };
  $("#cancel-warm").onclick = () => change("DELETE", cachePath(chosen(), "warmup"));
  $("#static-one").onclick = () => goStatic(cachePath(chosen(), "static"), chosen());
  $("#clear").onclick = async () => {
    const cache = chosen();
    const consequence = "Every entry goes, on every instance, stale stand-ins too. Reads go to the database, within its budget, until the cache is warm again. This cannot be undone.";
    if (await confirmed(`Clear ${cache}?`, consequence, "Clear")) change("POST", cachePath(cache, "clear"), JSON.stringify({ reason: $("#why").value }));
  };
}

