// Looking up a key, listing the hot keys, and invalidating.

const hotKeysShown = 8;
const hotKeysPeriodMillis = 30000; // long, because the instance scans all of L1 to find them
let hotKeysAskedAt = -Infinity;
let watched = null; // the key on show, which each poll looks up again: { cache, text, escaped, asking }

async function loadHotKeys() {
  const cache = chosen();
  const askedAt = (hotKeysAskedAt = performance.now());
  let items;
  try {
    const { keys } = await api("GET", cachePath(cache, `hot?limit=${hotKeysShown}`));
    items = keys.map(({ key, escaped, heat }) => keyed(escaped, el("li", "",
      button("quiet", key, () => watch(key, escaped)),
      Object.assign(el("progress"), { max: keys[0].heat || 1, value: heat, ariaHidden: true }),
      el("span", "", `${figure(heat)} ${heat === 1 ? "read" : "reads"}`))));
  } catch (error) {
    items = [el("li", "dim", `Not available. ${plainError(error.message)}`)];
  }
  if (askedAt === hotKeysAskedAt) fill($("#hot"), items.length ? items : [el("li", "dim", "No key has been read much of late.")]);
}

function describeCopy(copy) {
  if (!copy) return "nothing";
  const freshness = copy.stale ? `stale for ${span(-copy.fresh_for_seconds)}` : `fresh for ${span(copy.fresh_for_seconds)} more`;
  return `${copy.not_found ? "“no such row”" : "a value"}, ${span(copy.age_seconds)} old, ${freshness}${copy.suspect ? ", to be checked before use" : ""}`;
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
      button("danger", "Delete this key", () => invalidate("DELETE", path)),
    ];
  } catch (error) {
    lines = [Object.assign(el("div", "bad", explained(error.message)), { role: "status" }), paddingHint(key.text)];
  }
  key.asking = false;
  if (key === watched) fill($("#found"), lines);
}

function watch(text, escaped = encodeURIComponent(text.toWellFormed())) {
  watched = { cache: chosen(), text, escaped };
  lookUp(watched);
}

function refreshKeys() {
  if (watched && !watched.asking) lookUp(watched);
  if (performance.now() - hotKeysAskedAt > hotKeysPeriodMillis) loadHotKeys();
}

// invalidate sends a request that removes entries, and then has the key on show and the hot keys read again.
// Replies to earlier lookups are ignored, since they may describe the removed entries.
async function invalidate(method, path, body) {
  await change(method, path, body);
  if (watched) watch(watched.text, watched.escaped);
  hotKeysAskedAt = -Infinity;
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
  hotKeysAskedAt = -Infinity;
  fill($("#found"), []);
  fill($("#hot"), []);
}

function wireKeys() {
  $("#tag").onclick = invalidateTag;
  $("#refresh-hot").onclick = loadHotKeys;
  $("#lookup").onsubmit = (event) => {
    event.preventDefault();
    watch($("#key").value);
  };
}

