// Verifying a key: each tier's copy beside the loader's answer, and the writes that concern the key.

let verifications = 0; // so that a late reply cannot replace a later one

function describeFinding({ finding, filtered, source, source_error: failure, l1, l2 }) {
  const differing = listOf([l1?.difference && "L1", l2?.difference && "Redis"].filter(Boolean));
  if (finding === "different" && filtered && source.found) return ["bad", "The Bloom filter hides this row: reads find nothing, though the database has it. Delete the key to reveal it."];
  return {
    same: ["good", "What is cached is what the database has now."],
    different: ["bad", `The copy in ${differing} is not what the database has now, and it counts as fresh.`],
    behind: ["warn", "The loader gives an older version than the cache has. Either it reads a replica that lags, or the row was restored or made again and the cache was not told."],
    stale: ["warn", `The copy in ${differing} is not what the database has now, but it is no longer fresh. Reads get it only as a stale value.`],
    uncached: ["", "Neither tier has this key, so the next read asks the database."],
    changing: ["warn", "The key kept changing during the comparison, so a difference shows nothing. Try again."],
    unknown: ["warn", failure ? `Nothing could be compared, since the loader gave no answer. ${plainError(failure)}` : "L1 has no copy, and Redis could not be read."],
  }[finding];
}

function describeAnswer(row, compared) {
  const what = row.found ? "a value" : "“no such row”";
  if (!compared) return what;
  if (!row.difference) return `${what}, the same`;
  return row.difference.includes(".") || row.difference.includes("[") ? `${what}, which differs in ${row.difference}` : `${what}, which differs`;
}

function copyRow(name, row, { problem, compared }) {
  const first = el("td", "", el("b", "", name));
  if (!row) return tableRow($("#copies"), name, first, [[problem ? plainError(problem) : "nothing", problem ? "warn" : "dim"], ...Array(5).fill(["–"])]);
  const size = `${bytes(row.bytes)}${row.encoded_bytes ? `; ${bytes(row.encoded_bytes)} encoded` : ""}`;
  const line = tableRow($("#copies"), name, first, [
    [describeAnswer(row, compared), compared && (row.difference ? "bad" : "good")],
    ["age_seconds" in row ? `${span(row.age_seconds)}, ${describeFreshness(row)}` : "just loaded"],
    [row.found ? size : "–"],
    [row.version ?? "–"],
    [row.tags?.length ? listOf(row.tags) : "–"],
    [row.built_from?.join(", ") ?? "–"],
  ]);
  if (row.value) line.children[1].append(el("code", "", row.value));
  return line;
}

function describeWrite({ kind, instance, cache, key, tag }) {
  const who = instance?.startsWith("+") ? "An invalidator" : instance;
  if (kind === "clear") return cache ? `Cache ${cache} was cleared.` : "All caches were cleared, as when Redis starts empty or loses writes.";
  if (kind === "tag") return `${who} invalidated ${tag ? `the tag “${tag}”` : "a tag of a value that this one was built from"}.`;
  return `${who} wrote or deleted “${key ?? ""}” in ${cache}.`;
}

function writeEvidence({ writes, writes_since: since, writes_error: problem }) {
  if (!latest.redis) return [el("p", "dim", "There is no log of writes without Redis.")];
  return [
    el("h3", "", "Recent writes"),
    el("ol", "", ...writes.map((write) => el("li", "", el("time", "dim", clock(write.at)), describeWrite(write)))),
    problem ? explained(problem, "The log could not be read: ")
      : since && el("p", "dim", `The log has no ${writes.length ? "other " : ""}write of this key since ${clock(since)}.`),
  ];
}

function readEvidence({ reads, more_reads: more }) {
  const follow = ({ cache, key, escaped }) => button("quiet", `${cache} “${key}”`, () => {
    chooseCache(cache);
    $("#key").value = key;
    verify(watch(key, escaped));
  });
  return reads.length ? [el("h3", "", "Its loader reads these keys; choose one to verify it"), el("p", "", ...reads.map(follow), more && "and more")] : [];
}

async function verify({ cache, text, escaped }) {
  const mine = ++verifications;
  const show = ([tone, finding], rows = [], evidence = []) => {
    $("#finding").className = tone;
    setText($("#finding"), finding);
    $("#copies").hidden = !rows.length;
    fill($("#copies tbody"), rows);
    fill($("#evidence"), evidence);
  };
  $("#verdict").hidden = false;
  setText($("#verdict small"), `“${text}” in ${cache}`);
  show(["dim", "Asking the database…"]);
  try {
    const verdict = await api("POST", cachePath(cache, `verify?key=${escaped}`));
    if (mine !== verifications) return;
    const compared = Boolean(verdict.source);
    setText($("#verdict small"), `“${text}” in ${cache}, on ${verdict.instance} at ${clock(Date.now())}`);
    show(describeFinding(verdict), [
      copyRow("Database", verdict.source, { problem: verdict.source_error }),
      copyRow("L1", verdict.l1, { compared }),
      latest.redis && copyRow("Redis", verdict.l2, { problem: verdict.l2_error, compared }),
    ], [...readEvidence(verdict), ...writeEvidence(verdict)]);
  } catch (error) {
    if (mine !== verifications) return;
    show(["bad", `Not verified. ${plainError(error.message)}`]);
  }
  $("#verdict").scrollIntoView({ block: "nearest" });
}

function forgetVerdict() {
  verifications++;
  $("#verdict").hidden = true;
}
