// Polling the fleet, and the table of its instances.

const fleetPeriodMillis = 2000;
// Those that are silent have rows of their own, so that neither kind pushes the other off the table.
const instancesShown = { running: 5, silent: 3 };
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
    fleet = { ...fleet, instances: (fleet?.instances ?? []).map((one) => ({ ...one, unknown: !one.silent })), error: error.message };
  }
  askingFleet = false;
  if (!$("#lost").hidden || !$("#login").hidden) return;
  showFleetAndHeadline(latest);
  showOverview(latest);
}

const isReporting = (one) => Boolean(one.report) && !one.silent && !one.unknown;
const isRedisOut = (redis) => Boolean(redis) && (!redis.up || redis.bypassed);
const rankOf = (level) => tones.indexOf(level);
const worseLevel = ({ level, automatic }) => (rankOf(automatic) > rankOf(level) ? automatic : level);

// levelsOf returns the levels of the instance that sent a status, and their cause. The status has the newer levels,
// and only its report has the cause. While that lags, a warning without Redis is put down to Redis.
function levelsOf({ instance, level, reason, manual, automatic, redis }) {
  const report = fleet?.instances.find((one) => one.name === instance && isReporting(one))?.report;
  const current = report?.automatic === automatic;
  const cause = !current && automatic === "warning" && isRedisOut(redis) ? "redis" : report?.cause;
  return { level, reason, manual, automatic, cause: automatic === "normal" ? undefined : cause, recovering: current && report.recovering };
}

// instancesOf lists the fleet's instances, brought up to date with what a status says.
function instancesOf(status) {
  const all = fleet?.instances ?? [];
  const cutOff = isRedisDown(status.redis) && all.some((one) => one.self && one.name === status.instance);
  return all.map((one) => {
    if (one.name !== status.instance) return cutOff ? { ...one, unknown: !one.silent } : one;
    return one.report ? { ...one, report: { ...one.report, ...levelsOf(status) } } : one;
  });
}

// instanceLink distrusts the address, since whoever can write to Redis may have put it there.
function instanceLink(address) {
  const url = URL.canParse(address) && new URL(address);
  if (!url || !["http:", "https:"].includes(url.protocol) || url.username || url.password) return null;
  return Object.assign(el("a", "", url.host), { href: url.href, target: "_blank", rel: "noopener noreferrer" });
}

function describeProcess({ pid, started, url }) {
  const link = instanceLink(url);
  return el("p", "dim process", `${pid ? `Process ${pid}, started` : "Started"} at ${clock(started)}`, link && " · ", link);
}

function describeLevels({ level, reason, manual, automatic, automatic_reason: why }) {
  if (!manual) return [level !== "normal" && el("p", "dim", plainReason(reason, false))];
  return [el("p", "dim", `Held at ${level}: ${reason}`),
    rankOf(automatic) > 0 && el("p", "dim", `By itself it would be at ${automatic}. `, why && plainReason(why, false))];
}

function describeFailingCache({ name, error_ratio: errors, fallback_ratio: fallbacks, failed_load_ratio: failed, paused, last_error: error }) {
  const facts = [
    errors > 0 && `${percent(errors)} of reads fail`,
    fallbacks > 0 && `${percent(fallbacks)} of reads get the fallback`,
    paused ? "its loads are paused" : failed > 0 && `${percent(failed)} of loads fail`,
  ];
  const lead = `In ${name}, ${listOf(facts.filter(Boolean))}. `;
  return keyed(name, el("div", errors > 0 || error ? "bad" : "warn", error ? explained(error, lead) : el("p", "", lead)));
}

function describeTrouble(report) {
  return [...describeLevels(report), ...(report.failing ?? []).map(describeFailingCache),
    report.more_failing > 0 && el("p", "dim", `Reads or loads fail in ${plural(report.more_failing, "more cache")}.`)];
}

function describeSilence({ name, replaced_by: replacement }) {
  const dismiss = button("quiet", "Dismiss", async () => {
    await change("DELETE", `fleet?instance=${encodeURIComponent(name)}`);
    fleetAskedAt = -Infinity;
  });
  dismiss.ariaLabel = `Dismiss ${name}`;
  return [el("p", "dim", replacement && `${replacement} has started in its place. `, dismiss)];
}

function stateCell(one) {
  if (one.silent) return one.replaced_by ? ["replaced", "dim"] : ["missing", "warning"];
  if (!isReporting(one)) return ["unknown", "dim"];
  const { level, manual } = one.report;
  const worse = worseLevel(one.report);
  return [worse !== level ? `${worse}, held at ${level}` : manual ? `held at ${level}` : level, worse];
}

function figureCells(report) {
  const ratio = (share, tone) => (report.reads_per_second ? [percent(share), tone] : ["–"]);
  return [
    ratio(report.hit_ratio),
    ratio(report.error_ratio, report.error_ratio >= notableShare && "bad"),
    [report.rate ? `${figure(report.share)}/s` : "no limit"],
    report.following ? [millis(report.log_lag_ns), report.log_lag_ns > 1e9 && "warn"] : ["cut off", "warn"],
    [whole(report.outbox), report.outbox > 0 && "warn"],
  ];
}

function instanceRow(one, status) {
  const { name, report, last_report: heardAt } = one;
  const live = isReporting(one);
  const first = el("td", "", el("b", "", name), name === status.instance && el("span", "tag", "shown below"),
    report && describeProcess(report), ...(live ? describeTrouble(report) : []), ...(one.silent ? describeSilence(one) : []));
  return tableRow($("#instances"), name, first, [
    stateCell(one),
    ...(live ? figureCells(report) : Array(5).fill(["–", "dim none"])),
    [report?.version || report?.library || "–", !live && "dim"],
    [ago(heardAt, fleet.now), !live && "dim"],
  ]);
}

// urgency ranks an instance for sorting: first those that report, by their level, and then the unknown, the missing and the replaced.
// Within a level, one with failures, unsent writes or no contact with the log ranks higher.
function urgency(one) {
  if (one.silent) return one.replaced_by ? -3 : -2;
  if (!isReporting(one)) return -1;
  const { failing, error_ratio: errors, outbox, following } = one.report;
  return rankOf(worseLevel(one.report)) + (failing || errors >= notableShare || outbox > 0 || !following ? 0.5 : 0);
}

function showFleet(status) {
  const all = instancesOf(status).toSorted((a, b) => urgency(b) - urgency(a) || (a.silent ? secondsBetween(a.last_report, b.last_report) : 0));
  $("#fleet").hidden = !status.redis || !all.length;
  if ($("#fleet").hidden) return;
  const replaced = all.filter((one) => one.replaced_by).length;
  setText($("#fleet small"), `${plural(all.length - replaced, "instance")}${replaced ? `, and ${whole(replaced)} replaced` : ""}; figures of the last 10 seconds`);
  const few = [...all.filter((one) => !one.silent).slice(0, instancesShown.running), ...all.filter((one) => one.silent).slice(0, instancesShown.silent)];
  fill($("#instances tbody"), (showsAllInstances ? all : few).map((one) => instanceRow(one, status)));
  $("#all-instances").hidden = few.length === all.length;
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
