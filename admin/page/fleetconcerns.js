// What the headline says about the fleet's instances. It judges each by its report, also the one that answers, so that all pages agree.

const countedInstances = (status) => instancesOf(status).filter((one) => !one.replaced_by);
const reportingInstances = (status) => instancesOf(status).filter(isReporting);
const someOf = (status, found, verb = found.length === 1 ? "is" : "are") => `${whole(found.length)} of ${plural(countedInstances(status).length, "instance")} ${verb}`;
const concern = (tone, found, title, consequence = "") => found.length > 0 &&
  { tone, title, detail: `${listOf(found.map((one) => one.name))}. ${consequence}` };

// firstLoadError gives the first of the errors that some caches have reported.
function firstLoadError(caches) {
  const cache = caches.find(({ last_error: error }) => error);
  return cache ? `The last failed load of ${cache.name}: ${plainError(cache.last_error)}` : "";
}

// redisReturnConcern explains the warning that outlasts an outage or a bypass of Redis by a few seconds.
function redisReturnConcern(status) {
  const returned = levelsOf(status).cause === "redis" || reportingInstances(status).some(({ report }) => report.cause === "redis" && report.recovering);
  return returned && !isRedisOut(status.redis) &&
    { tone: "warning", title: "Redis is in use again", detail: "The instances that were without it return to the normal level by themselves." };
}

// degradedConcerns says how many instances are at each level. An instance that is alone is left to levelConcerns.
function degradedConcerns(status) {
  const reporting = reportingInstances(status);
  if (reporting.length < 2) return [];
  // The banner says it in other words when Redis is out, and when it is in use again.
  const explainedByRedis = ({ cause, recovering }) => cause === "redis" && (recovering || isRedisOut(status.redis) || levelsOf(status).cause === "redis");
  // readConcerns gives the error of a cache whose callers notice.
  const unnoticed = ({ report }) => (report.failing ?? []).filter((cache) => Math.max(cache.error_ratio, cache.fallback_ratio) < notableShare);
  const about = (level, found, what, verb) => concern(level, found, `${someOf(status, found, verb)} ${what}`, firstLoadError(found.flatMap(unnoticed)));
  return tones.slice(1).flatMap((level) => {
    const at = reporting.filter(({ report }) => report.level === level && (report.manual ? !status.manual || status.level !== level : !explainedByRedis(report)));
    const hidden = reporting.filter(({ report }) => report.automatic === level && rankOf(level) > rankOf(report.level) && !explainedByRedis(report));
    const isRecovering = ({ report }) => report.recovering && !report.manual;
    return [
      about(level, at.filter((one) => !isRecovering(one)), `at ${level}`),
      about(level, hidden, `at ${level} if the level were not held`, "would be"),
      about(level, at.filter(isRecovering), "recovering"),
    ];
  });
}

function readConcerns(status) {
  const named = instancesOf(status).length > 1;
  // A report that names no cache still has the ratio of all its reads.
  const caches = reportingInstances(status).flatMap(({ name: instance, report }) =>
    (report.failing ?? [{ error_ratio: report.error_ratio }]).map((cache) => ({ ...cache, instance })));
  const about = (ratio, title, toneOf) => {
    const found = caches.filter((cache) => cache[ratio] >= notableShare).sort((a, b) => b[ratio] - a[ratio]);
    const shares = found.map((cache) => `${percent(cache[ratio])}${cache.name ? ` in ${cache.name}` : ""}${named ? ` on ${cache.instance}` : ""}`);
    return found.length > 0 && { tone: toneOf(found[0][ratio]), title, detail: `${listOf(shares)}. ${firstLoadError(found)}` };
  };
  return [
    about("error_ratio", "Reads are failing", (worst) => (worst >= 0.5 ? "severe" : "error")),
    about("fallback_ratio", "Reads are getting fallbacks", () => "warning"),
  ];
}

function fleetConcerns(status) {
  const others = reportingInstances(status).filter((one) => one.name !== status.instance); // this instance's own are taken from its status
  const holding = others.filter(({ report }) => report.outbox > 0);
  const deaf = others.filter(({ report }) => !report.following);
  // An error from an outage is still in the last reply for a moment after Redis is back.
  const unexplained = fleet?.error && status.redis && !isRedisDown(status.redis) && levelsOf(status).cause !== "redis";
  return [
    concern("warning", holding, "Other instances have writes that Redis has yet to get"),
    concern("warning", deaf, "Other instances are not hearing of writes", "They may serve old values."),
    unexplained && { tone: "warning", title: "The other instances cannot be seen", detail: plainError(fleet.error) },
  ];
}

function missingConcern(status) {
  const missing = countedInstances(status).filter((one) => one.silent);
  return concern("warning", missing, `${someOf(status, missing)} missing`,
    "A missing instance has died, is frozen or cannot reach Redis, and none has started in its place. If it is gone for good, dismiss it under Fleet.");
}

// unknownConcern is no alarm, but it keeps the headline from saying that all is well.
function unknownConcern(status) {
  const unknown = instancesOf(status).filter((one) => !one.silent && !isReporting(one));
  return Boolean(status.redis) && !isRedisDown(status.redis) && !fleet?.error &&
    concern("normal", unknown, `No report from ${plural(unknown.length, "instance")}`, "That lasts a few seconds when an instance has just started, or Redis has just come back.");
}
