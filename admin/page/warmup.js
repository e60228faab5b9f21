// Starting and following a warm-up.

const maxKeyFileBytes = 32 << 20; // the API's limit, checked here since a browser may report a refused upload as a lost connection

// When a warm-up stops early, the API counts the keys that it never reached in both done and skipped.
const keysReached = (p) => (p.state === "running" || p.state === "done" ? p.done : p.done - p.skipped);

function describeWarmup(p) {
  const state = { running: "Running", done: "Done", full: "Stopped with L1 full", failed: "Failed", cancelled: "Cancelled" }[p.state];
  const trigger = { "start-up": "at start-up", schedule: "on schedule", manual: "by hand", "redis-loss": "because Redis lost its data" }[p.trigger];
  const reached = keysReached(p);
  const outcomes = [
    [p.loaded, "loaded"], [p.from_redis, "from Redis"], [p.cached, "already cached"], [p.absent, "with no row"],
    [p.failed, "failed"], [p.invalid, "invalid"], [p.unrelated, "not of this cache"],
    [p.skipped, reached === p.done ? "repeated" : "left out"],
  ].filter(([n]) => n).map(([n, what]) => `${whole(n)} ${what}`);
  return [
    `${state}${p.ended_at ? ` at ${clock(p.ended_at)}, after` : ":"}`,
    `${p.total ? `${whole(reached)} of ${plural(p.total, "key")}` : plural(reached, "key")}.`,
    outcomes.length && `${outcomes.join(", ")}.`,
    p.ended_at && `${whole(p.loaded + p.from_redis + p.cached)} found, ${whole(p.resident)} in L1.`,
    `It was started ${trigger}.`,
  ].filter(Boolean).join(" ");
}

function showWarmup(warmup) {
  const p = warmup?.progress;
  const bar = $("#warm-bar");
  $("#warm").ariaDisabled = Boolean(warmup?.running); // a disabled button would lose the focus
  $("#cancel-warm").hidden = !warmup?.running;
  bar.className = { done: "good", full: "warn", cancelled: "warn", failed: "bad" }[p?.state] ?? "";
  if (p && !p.total && p.state === "running") bar.removeAttribute("value");
  else bar.value = p ? keysReached(p) / (p.total || p.done || 1) : 0;
  fill($("#warm-state"), [el("p", "", p ? describeWarmup(p) : "None has run on this instance."), p?.state === "failed" && explained(p.error)]);
  fill($("#warm-problems"), (p?.problems ?? []).slice(0, 5).map(({ line, error }) => el("li", "", explained(error, `Line ${line}: `))));
}

function showKeySource() {
  const hasFile = $("#warm-file").files.length > 0;
  $("#warm-keys").disabled = hasFile;
  $("#drop-file").hidden = !hasFile;
}

function resetWarmupForm() {
  $("#warm-form").reset();
  showKeySource();
}

// A file is sent as raw bytes, because the service detects its encoding.
async function keysToWarm() {
  const [file] = $("#warm-file").files;
  if (!file) return $("#warm-keys").value.trim() ? $("#warm-keys").value : undefined;
  if (!file.size) throw new Error(`${file.name} is empty.`);
  if (file.size > maxKeyFileBytes) throw new Error(`${file.name} is larger than 32 MiB.`);
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} has changed or cannot be read. Choose it again.`);
  });
  return new Blob([bytes], { type: "application/octet-stream" });
}

async function startWarmup() {
  const path = cachePath(chosen(), `warmup?reload=${$("#reload").checked}`);
  try {
    if (await change("POST", path, await keysToWarm())) resetWarmupForm();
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

