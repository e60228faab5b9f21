// Starting and following a warm-up.

const maxKeyFileBytes = 32 << 20; // the API's limit, checked here since a browser may report a refused upload as a lost connection

function describeWarmup(p) {
  const state = { running: "Running", done: "Done", full: "Stopped with L1 full", failed: "Failed", cancelled: "Cancelled" }[p.state];
  const trigger = { "start-up": "at start-up", schedule: "on schedule", manual: "by hand", "redis-loss": "because Redis lost its data" }[p.trigger];
  const outcomes = [
    [p.loaded, "loaded"], [p.from_redis, "from Redis"], [p.cached, "already cached"], [p.absent, "with no row"],
    [p.failed, "failed"], [p.invalid, "invalid"], [p.unrelated, "not of this cache"], [p.repeated, "repeated"], [p.skipped, "left out"],
  ].filter(([n]) => n).map(([n, what]) => `${whole(n)} ${what}`);
  return [
    `${state}${p.ended_at ? ` at ${clock(p.ended_at)}, after` : ":"}`,
    `${p.total ? `${whole(p.done)} of ${plural(p.total, "key")}` : plural(p.done, "key")}.`,
    outcomes.length && `${outcomes.join(", ")}.`,
    p.ended_at && `${whole(p.found)} found, ${whole(p.resident)} in L1.`,
    `It was started ${trigger}, from ${p.source_name}.`,
  ].filter(Boolean).join(" ");
}

// The API lists only the first problems of a run, in the order in which they came up.
function listProblems({ problems = [], invalid, failed }) {
  const unlisted = invalid + failed - problems.length;
  return [
    ...problems.toSorted((a, b) => a.line - b.line).map(({ line, error }) => keyed(line, el("li", "", explained(error, `Line ${line}: `)))),
    unlisted > 0 && el("li", "dim", `And ${whole(unlisted)} more that the service has not kept.`),
  ];
}

// showRun fills the bar, the state and the problems whose ids begin with the prefix.
function showRun(prefix, p) {
  const bar = $(`${prefix}-bar`);
  bar.className = { done: "good", full: "warn", cancelled: "warn", failed: "bad" }[p?.state] ?? "";
  if (p && !p.total && p.state === "running") bar.removeAttribute("value");
  else bar.value = p ? p.done / (p.total || p.done + p.skipped || 1) : 0;
  fill($(`${prefix}-state`), [el("p", "", p ? describeWarmup(p) : "None has run on this instance."), p?.state === "failed" && explained(p.error)]);
  fill($(`${prefix}-problems`), p ? listProblems(p) : []);
}

// The report of a warm-up by hand keeps its place while someone reads it, and a run that follows by itself goes below.
function showWarmup(warmup) {
  const { manual, progress, running = false } = warmup ?? {};
  const later = manual && progress.trigger !== "manual" ? progress : null;
  $("#warm").ariaDisabled = running; // a disabled button would lose the focus
  $("#cancel-warm").hidden = !running;
  $("#later-warm").hidden = !later;
  showRun("#warm", manual ?? progress);
  showRun("#later-warm", later);
}

function showKeySource() {
  const hasFile = $("#warm-file").files.length > 0;
  $("#warm-keys").disabled = hasFile;
  $("#drop-file").hidden = !hasFile;
}

// keysToWarm gives the request's body and its name, or neither for the usual keys.
// A file is sent as raw bytes, because the service detects its encoding.
async function keysToWarm() {
  const [file] = $("#warm-file").files;
  if (!file) return $("#warm-keys").value.trim() ? { body: $("#warm-keys").value, name: "typed keys" } : {};
  if (!file.size) throw new Error(`${file.name} is empty.`);
  if (file.size > maxKeyFileBytes) throw new Error(`${file.name} is larger than 32 MiB.`);
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} has changed or cannot be read. Choose it again.`);
  });
  return { body: new Blob([bytes], { type: "application/octet-stream" }), name: file.name };
}

async function startWarmup() {
  const cache = chosen();
  const query = new URLSearchParams({ reload: $("#reload").checked, reason: $("#warm-reason").value });
  try {
    const { body, name } = await keysToWarm();
    if (name) query.set("name", name);
    if (await change("POST", cachePath(cache, `warmup?${query}`), body)) $("#warm-form").reset();
    showKeySource();
  } catch (error) {
    toast("bad", `Not done. ${error.message}`);
  }
}

function wireWarmup() {
  $("#warm-form").onsubmit = (event) => {
    event.preventDefault();
    if ($("#warm").ariaDisabled !== "true") startWarmup();
  };
  $("#warm-file").onchange = showKeySource;
  $("#drop-file").onclick = () => {
    $("#warm-file").value = "";
    showKeySource();
  };
  $("#cancel-warm").onclick = () => change("DELETE", cachePath(chosen(), "warmup"));
}

