// The switches, and what surrounds any change: asking first, and saying how it went.

let toastTimer;

// Only good news goes away by itself.
function toast(tone, text) {
  clearTimeout(toastTimer);
  $("#toast").className = tone;
  $("#toast").hidden = false;
  setText($("#toast span"), text);
  if (tone === "good") toastTimer = setTimeout(() => ($("#toast").hidden = true), 6000);
}

function confirmed(question, consequence, verb) {
  const dialog = $("#confirm");
  setText($("#question"), question);
  setText($("#consequence"), consequence);
  setText($("#yes"), verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

async function change(method, path, body) {
  try {
    const reply = await api(method, path, body);
    toast(reply.pending ? "warn" : "good", reply.message);
  } catch (error) {
    const unsure = !error.status || error.status === 502 || error.status === 504;
    toast("bad", `${unsure ? "It may or may not have been done" : "Not done"}: ${error.message}.`);
  }
  poll();
}

async function setSwitch(path, { question, consequence, verb, level }) {
  const duration = $("#for");
  const ending = duration.value ? `It lifts itself after ${duration.selectedOptions[0].text}.` : "It stays until someone lifts it.";
  if (!(await confirmed(question, `${consequence} ${ending}`, verb))) return;
  await change("PUT", path, JSON.stringify({ level, reason: $("#why").value, for: duration.value || undefined }));
}

function holdLevel(level) {
  const consequence = {
    normal: "Nothing will be shed, even if the database fails. Its rate limit and breakers still apply.",
    warning: `${effectOf("warning")} Nothing will be shed, even if the database fails.`,
    error: "Optional caches will stop loading. What they have not cached gets its fallback, or an error.",
    severe: "No cache will load at all. What is not cached gets its fallback, or an error.",
  }[level];
  setSwitch("level", { level, question: `Hold the level at ${level}?`, consequence, verb: `Hold at ${level}` });
}

function goStatic(path, whom) {
  setSwitch(path, {
    question: `Make ${whom} static?`,
    consequence: "Nothing cached is served and nothing is loaded. Every read gets the fallback, or an error where there is none.",
    verb: "Go static",
  });
}

function describeSwitch({ name, cache, level }) {
  if (name === "level") return { title: `Level held at ${level}`, path: "level" };
  if (name === "bypass-redis") return { title: "Redis is bypassed", path: "switches/bypass-redis" };
  if (cache) return { title: `${cache} is static`, path: cachePath(cache, "static") };
  return { title: "All caches are static", path: "switches/static" };
}

// Rows are kept from poll to poll, so that a click on Lift is never lost to a redraw.
const switchRows = new Map();

function showSwitches({ switches, redis, now }) {
  const on = new Map(switches.map((sw) => [describeSwitch(sw).path, sw]));
  for (const [path, row] of switchRows) {
    if (on.has(path)) continue;
    row.remove();
    switchRows.delete(path);
  }
  for (const [path, sw] of on) {
    if (!switchRows.has(path)) {
      switchRows.set(path, $("#active").appendChild(el("li", "", el("p"), button("primary", "Lift", () => change("DELETE", path)))));
    }
    const parts = [
      el("b", "", describeSwitch(sw).title),
      el("span", "", sw.reason),
      el("span", "dim", `since ${clock(sw.since)}, ${sw.until ? `until ${clock(sw.until)} (${span(secondsBetween(now, sw.until))} left)` : "until lifted"}`),
    ];
    if (!sw.shared) parts.push(el("span", "tag warn", "this instance only"));
    fill($("p", switchRows.get(path)), parts);
  }
  for (const choice of $("#levels").children) choice.setAttribute("aria-pressed", choice.dataset.level === on.get("level")?.level);
  setText($("#reach"), !redis ? "this instance only: there is no Redis" : redis.up ? "for every instance" : "this instance only, until Redis is back");
}

function wireControls() {
  $("#toast button").onclick = () => ($("#toast").hidden = true);
  $("#yes").onclick = () => $("#confirm").close("yes");
  $("#no").onclick = () => $("#confirm").close();
  for (const choice of $("#levels").children) {
    choice.className = choice.dataset.level;
    choice.onclick = () => holdLevel(choice.dataset.level);
  }
  $("#bypass").onclick = () => setSwitch("switches/bypass-redis", {
    question: "Bypass Redis?",
    consequence: "Whatever L1 misses will go to the database, within its budget.",
    verb: "Bypass",
  });
  $("#static-all").onclick = () => goStatic("switches/static", "all caches");
}

