// Looking up a key, listing the hottest and the largest keys, and invalidating.

const keysRanked = 8;
const rankingPeriodMillis = 30000; // long, because the instance scans all of L1 for each ranking
let rankedAt = -Infinity;
let watched = null; // the key on show, which each poll looks up again: { cache, text, escaped, asking }

// The rankings, by the name of their route and their list.
const rankings = {
  hot: { field: "heat", say: (n) => `${figure(n)} ${n === 1 ? "read" : "reads"}`, none: "No key has been read much of late." },
  largest: { field: "bytes", say: bytes, none: "L1 holds no value." },
};

async function loadRanking(name, { field, say, none }) {
  const askedAt = rankedAt;
  let items;
  try {
    const { keys } = await api("GET", cachePath(chosen(), `${name}?limit=${keysRanked}`));
    items = keys.map(({ key, escaped, [field]: amount }) => keyed(escaped, el("li", "",
      button("quiet", key, () => watch(key, escaped)),
      Object.assign(el("progress"), { max: keys[0][field] || 1, value: amount, ariaHidden: true }),
      el("span", "", say(amount)))));
  } catch (error) {
    items = [el("li", "dim", `Not available. ${plainError(error.message)}`)];
  }
  if (askedAt === rankedAt) fill($(`#${name}`), items.length ? items : [el("li", "dim", none)]);
}

function loadRankings() {
  rankedAt = performance.now();
  for (const [name, ranking] of Object.entries(rankings)) loadRanking(name, ranking);
}

function describeFreshness({ stale, fresh_for_seconds: seconds, suspect }) {
  return `${stale ? `stale for ${span(-seconds)}` : `fresh for ${span(seconds)} more`}${suspect ? ", to be checked before use" : ""}`;
}

function describeCopy(copy) {
  return copy ? `${copy.not_found ? "“no such row”" : "a value"}, ${span(copy.age_seconds)} old, ${describeFreshness(copy)}` : "nothing";
}

function deleteKey({ cache, text, escaped }) {
  ask({
    question: `Delete “${text.length > 200 ? `${text.slice(0, 200)}…` : text}” from ${cache}?`,
    consequence: "Its entry goes on every instance, and so does what was built from it. The database is not changed.",
    verb: "Delete",
  }, (answer) => invalidate("DELETE", cachePath(cache, `keys?key=${escaped}`), JSON.stringify(answer)));
}

// paddingHint points out spaces or invisible characters around a key. They are not trimmed, since they may be part of it.
function paddingHint(text) {
  const bare = text.replace(/^[\s\p{Cf}]+|[\s\p{Cf}]+$/gu, "");
  if (!bare || bare === text) return null;
  const retry = button("quiet", "Look it up without", () => {
    $("#key").value = bare;
    watch(bare);
  });
  return keyed("hint", el("p", "warn hint", "This key starts or ends with a space or an invisible character. ", retry));
}

async function lookUp(key) {
  const path = cachePath(key.cache, `keys?key=${key.escaped}`);
  let lines;
  key.asking = true;
  try {
    const { cached, l1, l2, l2_error: problem } = await api("GET", path);
    const verdict = cached ? "is cached" : problem ? "is not in L1" : "is not cached";
    lines = [
      Object.assign(el("p", "", el("code", "", `“${key.text}”`), ` ${verdict}.`), { role: "status" }),
      !cached && paddingHint(key.text),
      el("p", "", `L1: ${describeCopy(l1)}`),
      problem ? explained(problem, "Redis: ") : latest.redis && el("p", "", `Redis: ${describeCopy(l2)}`),
      el("div", "row", button("primary", "Verify", () => verify(key)), button("danger", "Delete this key…", () => deleteKey(key))),
    ];
  } catch (error) {
    lines = [Object.assign(el("div", "bad", explained(error.message)), { role: "status" }), paddingHint(key.text)];
  }
  key.asking = false;
  if (key === watched) fill($("#found"), lines);
}

function watch(text, escaped = encodeURIComponent(text.toWellFormed())) {
  watched = { cache: chosen(), text, escaped };
  forgetVerdict();
  lookUp(watched);
  return watched;
}

function refreshKeys() {
  if (watched && !watched.asking) lookUp(watched);
  if (performance.now() - rankedAt > rankingPeriodMillis) loadRankings();
}

// invalidate sends a request that removes entries, and then has the key on show and the rankings read again.
// Replies to earlier lookups are ignored, since they may describe the removed entries.
async function invalidate(method, path, body) {
  await change(method, path, body);
  if (watched) watch(watched.text, watched.escaped);
  rankedAt = -Infinity;
}

function invalidateTag() {
  ask({
    question: "Invalidate a tag?",
    consequence: "Every entry that has it goes, in all caches, and is loaded again when it is next read.",
    subject: {
      label: "Tag",
      // The reply does not say whether any entry had the tag, so a stray space would go unnoticed.
      attributes: { inputMode: "text", pattern: "[^\\s\\p{Cf}](.*[^\\s\\p{Cf}])?", title: "A tag with no space or invisible character at either end" },
      fields: (tag) => ({ tag }),
    },
    verb: "Invalidate",
  }, ({ tag, reason }) => invalidate("DELETE", `tags?tag=${encodeURIComponent(tag.toWellFormed())}`, JSON.stringify({ reason })));
}

function forgetKeys() {
  watched = null;
  rankedAt = -Infinity;
  fill($("#found"), []);
  for (const name of Object.keys(rankings)) fill($(`#${name}`), []);
  forgetVerdict();
}

function wireKeys() {
  $("#tag").onclick = invalidateTag;
  $("#refresh-hot").onclick = loadRankings;
  $("#lookup").onsubmit = (event) => {
    event.preventDefault();
    watch($("#key").value);
  };
}

