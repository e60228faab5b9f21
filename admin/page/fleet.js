// The table of the fleet's instances, and what the headline says about them.

const fleetPeriodMillis = 2000;
const instancesShown = 5;
let fleet = null; // the last reply, with an error if it is out of date
let showsAllInstances = false;

// The fleet is polled apart from the status, which must not wait for Redis.
let fleetAskedAt = -Infinity;
let askingFleet = false;

async function refreshFleet() {
  if (askingFleet || performance.now() - fleetAskedAt < fleetPeriodMillis - pollMillis / 2) return;
  askingFleet = true;
  fleetAskedAt = performance.now();
  try {
    fleet = await api("GET", "fleet");
  } catch (error) {
    fleet = { instances: [], ...fleet, error: error.message };
  }
  askingFleet = false;
  if ($("#lost").hidden && $("#login").hidden) showFleetAndHeadline(latest);
}

// instancesOf lists the fleet's instances. For the one that sent this status it uses the status's level,
// which is newer than the one in its report.
function instancesOf({ instance, level, reason, manual }) {
  return (fleet?.instances ?? []).map((one) =>
    (one.name === instance && one.report ? { ...one, report: { ...one.report, level, reason, manual } } : one));
}

const isReporting = (one) => one.report && !one.silent;
const someOf = (all, found) => `${found.length} of ${plural(all.length, "instance")} ${found.length === 1 ? "is" : "are"}`;
const concern = (tone, found, title, consequence = "") => found.length > 0 &&
  { tone, title, detail: `${listOf(found.map((one) => one.name))}. ${consequence}` };

function degradedConcerns(status) {
  const all = instancesOf(status);
  return tones.slice(1).map((level) => {
    const found = all.filter(isReporting).filter(({ report }) => report.level === level && !(report.manual && status.manual && status.level === level));
    return all.length > 1 && concern(level, found, `${someOf(all, found)} at ${level}`);
  });
}

function fleetConcerns(status) {
  const all = instancesOf(status);
  const others = all.filter((one) => isReporting(one) && one.name !== status.instance); // this instance's problems are taken from its status
  const silent = all.filter((one) => one.silent);
  const failing = others.filter(({ report }) => report.error_ratio >= notableShare);
  const holding = others.filter(({ report }) => report.outbox > 0);
  const deaf = others.filter(({ report }) => !report.following);
  const unknown = all.filter((one) => !one.report && !one.silent).length;
  return [
    concern("error", silent, `${someOf(all, silent)} silent`, "A silent instance has died or cannot reach Redis."),
    concern("error", failing, "Reads are failing on other instances"),
    concern("warning", holding, "Other instances have writes that Redis has yet to get"),
    concern("warning", deaf, "Other instances are not hearing of writes", "They may serve old values."),
    fleet?.error && status.redis && { tone: "warning", title: "The other instances cannot be seen", detail: plainError(fleet.error) },
    unknown > 0 && { tone: "normal", title: `No report from ${plural(unknown, "instance")}`, detail: "Either none has been made yet, or it cannot be read." },
  ];
}

function instanceRow({ name, silent, report, last_report: reportedAt }, status) {
  const state = silent ? ["silent", "error"] : report ? [report.level, report.level] : ["unknown", "dim"];
  const why = report && (report.level !== "normal" || report.manual) && plainReason(report.reason, report.manual);
  const first = el("td", "", el("b", "", name), name === status.instance && el("span", "tag", "shown below"),
    why && el("p", "dim", silent ? `It was at ${report.level}. ${why}` : why));
  const ratio = (share, tone) => (report?.reads_per_second ? [percent(share), tone] : ["–"]);
  const lag = report?.following ? [millis(report.log_lag_ns), report.log_lag_ns > 1e9 && "warn"] : ["cut off", "warn"];
  return tableRow($("#instances"), name, first, [
    state,
    ratio(report?.hit_ratio),
    ratio(report?.error_ratio, report?.error_ratio >= notableShare && "bad"),
    [!report ? "–" : report.rate ? `${figure(report.share)}/s` : "no limit"],
    report ? lag : ["–"],
    report ? [whole(report.outbox), report.outbox > 0 && "warn"] : ["–"],
    [report?.version || report?.library || "–"],
    [ago(reportedAt, fleet.now), silent && "error"],
  ]);
}

// urgency ranks an instance for sorting: by its level, with a silent one between error and severe.
// Within a level, one with failing reads, unsent writes or no contact with the log ranks higher.
function urgency({ silent, report }) {
  if (silent) return 2.5;
  if (!report) return 0;
  return tones.indexOf(report.level) + (report.error_ratio >= notableShare || report.outbox > 0 || !report.following ? 0.4 : 0);
}

function showFleet(status) {
  const all = instancesOf(status).sort((a, b) => urgency(b) - urgency(a));
  $("#fleet").hidden = !status.redis || !all.length;
  if ($("#fleet").hidden) return;
  const age = fleet.at ? `; the others as they were at ${clock(fleet.at)}` : "; the others are not known";
  setText($("#fleet small"), `${plural(all.length, "instance")}${fleet.error ? age : ""}`);
  fill($("#instances tbody"), all.slice(0, showsAllInstances ? all.length : instancesShown).map((one) => instanceRow(one, status)));
  $("#all-instances").hidden = all.length <= instancesShown;
  setText($("#all-instances"), showsAllInstances ? "Show fewer" : `Show all ${whole(all.length)}`);
}

function showFleetAndHeadline(status) {
  showFleet(status);
  showHeadline(status);
}

function wireFleet() {
  $("#all-instances").onclick = () => {
    showsAllInstances = !showsAllInstances;
    showFleet(latest);
  };
}

