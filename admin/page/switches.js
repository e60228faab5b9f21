// Setting, listing and lifting the switches.

const unreachedWarning = "Redis cannot be reached, so this may hold on this instance only. " +
  "The others go on as they are until Redis is back, and never hear of it if this instance stops first.";

// inTouch reports whether a switch would reach the other instances. That needs only the shard with the log, so others may be down.
const inTouch = (redis) => redis.following && (redis.up || isPartlyDown(redis));

function setSwitch(path, { setting, ...question }) {
  ask({ ...question, expires: true }, (answer) => change("PUT", path, JSON.stringify({ ...setting, ...answer })));
}

function holdLevel(level) {
  const consequence = {
    normal: "No load will be dropped, even if the database fails. Its budget still applies, and a cache whose loads fail still pauses.",
    warning: `${effectOf("warning")} No load will be dropped, even if the database fails.`,
    error: "Optional caches will stop loading. What they have not cached gets its fallback, or an error.",
    severe: "No cache will load at all. What is not cached gets its fallback, or an error.",
  }[level];
  setSwitch("level", { setting: { level }, question: `Hold the level at ${level}?`, consequence, verb: `Hold at ${level}` });
}

function goStatic(path, whom, caches) {
  const bare = caches.filter((cache) => !cache.has_fallback).map((cache) => cache.name);
  const answers = bare.length ? `Every read of ${listOf(bare)} will fail, for lack of a fallback.` : "Every read gets the fallback, or an error if that fails.";
  setSwitch(path, {
    question: `Make ${whom} static?`,
    consequence: `Nothing cached is served and nothing is loaded. ${answers}`,
    verb: "Go static",
  });
}

function passThrough(path, whom, caches) {
  const reads = sum(caches.map(({ name }) => recentReads(name) || 0));
  setSwitch(path, {
    question: `Pass the reads of ${whom} through?`,
    consequence: `Every read asks the database, within its budget, and none gets a cached or stale value. This instance alone now has ${figure(reads)} such reads a second. ` +
      "Writes still invalidate. The entries stay, so clear them before you lift this if they may be wrong.",
    verb: "Pass through",
  });
}

function changeRate() {
  const { rate, configured_rate: configured } = latest.budget;
  const limit = (n) => (n ? `${exact(n)} loads a second` : "no limit");
  setSwitch("switches/rate", {
    question: "Change the fleet's rate?",
    consequence: `The instances share it. It is now ${limit(rate)}${rate === configured ? ", as configured" : `, and configured as ${limit(configured)}`}. ` +
      "Too low a rate leaves reads without an answer, and too high a rate may overload the database.",
    subject: {
      label: "Database loads a second",
      attributes: { inputMode: "decimal", pattern: "\\s*(?=.*[1-9])\\d{1,9}(\\.\\d{1,2})?\\s*", title: "A number above zero, such as 500" },
      fields: (text) => ({ rate: Number(text) }),
    },
    verb: "Change the rate",
  });
}

function describeSwitch({ name, cache, level, rate }) {
  if (name === "rate") return { title: `The rate is set to ${exact(rate)} loads a second`, path: "switches/rate" };
  if (name === "level") return { title: `The level is held at ${level}`, path: "level" };
  if (name === "bypass-redis") return { title: "Redis is bypassed", path: "switches/bypass-redis" };
  const state = name === "static" ? "static" : "passed through";
  return cache ? { title: `Cache ${cache} is ${state}`, path: cachePath(cache, name) } : { title: `All caches are ${state}`, path: `switches/${name}` };
}

function switchRow(sw, now) {
  const { title, path } = describeSwitch(sw);
  const until = sw.until ? `until ${clock(sw.until)} (${span(secondsBetween(now, sw.until))} left)` : "until lifted";
  const lift = button("primary", "Lift", () => change("DELETE", path));
  lift.ariaLabel = `Lift: ${title}`;
  return keyed(path, el("li", "", el("p", "",
    el("b", "", title),
    el("span", "", sw.reason),
    el("span", "dim", `since ${clock(sw.since)}, ${until}`),
    !sw.shared && el("span", "tag warn", "this instance only")), lift));
}

function switchConcern({ switches }) {
  const title = switches.length === 1 ? describeSwitch(switches[0]).title : `${switches.length} switches are on`;
  return switches.length > 0 && { tone: "warning", title };
}

function showSwitches({ switches, redis, now }) {
  fill($("#active"), switches.map((sw) => switchRow(sw, now)));
  const held = switches.find((sw) => sw.name === "level")?.level;
  for (const choice of $("#levels").children) choice.setAttribute("aria-pressed", choice.dataset.level === held);
  setText($("#unreached"), redis && !inTouch(redis) ? unreachedWarning : "");
  setText($("#reach"), !redis ? "this instance only: there is no Redis" : inTouch(redis) ? "for every instance" : "this instance only, until Redis is back");
}

function wireSwitches() {
  for (const choice of $("#levels").children) {
    choice.className = choice.dataset.level;
    choice.onclick = () => holdLevel(choice.dataset.level);
  }
  $("#bypass").onclick = () => setSwitch("switches/bypass-redis", {
    question: "Bypass Redis?",
    consequence: "Whatever L1 misses will go to the database, within its budget.",
    verb: "Bypass",
  });
  $("#rate").onclick = changeRate;
  $("#pass-all").onclick = () => passThrough("switches/pass-through", "all caches", latest.caches);
  $("#static-all").onclick = () => goStatic("switches/static", "all caches", latest.caches);
}


