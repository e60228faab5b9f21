// What the guard refuses: its present limit, the reasons, and the tenants that are refused most.

const refusalReasons = {
  concurrency: "No slot came free in time",
  rate: "The rate limit was used up",
  abandoned: "All callers left while it waited",
  breaker: "Paused, after too many failed loads",
  level: "Not allowed at this level",
  static: "The cache is static",
  backoff: "The key's loads keep failing",
  lease_wait: "Another instance's load took too long",
  backlog: "Too many calls wait for Redis",
};

const isLimitLowered = (budget) => budget.limit < budget.max_concurrent;

function overloadConcern({ budget }) {
  const detail = `Its queries slow down when more run at once, so this instance has lowered its limit from ${whole(budget.max_concurrent)} to ${plural(budget.limit, "load")} at once.`;
  return isLimitLowered(budget) && { tone: "warning", title: "The database is overloaded", detail };
}

// A tenant's name is its users' text. The isolates keep a right-to-left mark in it from turning the sentence around.
const tenantName = (name) => `“\u2068${name.replace(/[\u2066-\u2069\n\r\u2029]/g, "\ufffd")}\u2069”`;

function tenantConcern({ tenants }) {
  const loud = tenants.filter(({ name, wanted, refused, breaker_open: open }) => name && (open || refused / wanted >= notableShare));
  const shares = loud.map(({ name, wanted, refused, breaker_open: open }) => `${tenantName(name)} (${open ? "paused" : percent(refused / wanted)})`);
  const title = `Loads are refused for ${loud.length === 1 ? "a tenant" : "some tenants"}`;
  return loud.length > 0 && { tone: "warning", title, detail: `Most of all for ${listOf(shares)}.` };
}

function tenantRow({ name, cache, wanted, refused, failed, breaker_open: open }) {
  const who = name ? el("td", "", el("b", "", tenantName(name))) : el("td", "", `Cache ${cache}, with no tenant`);
  return tableRow($("#tenants"), name ? `tenant ${name}` : `cache ${cache}`, who, [
    open ? ["paused", "bad"] : ["in use", "good"], [whole(wanted)], [whole(refused), refused > 0 && "warn"], [whole(failed), failed > 0 && "bad"],
  ]);
}

function showRefusals({ caches, tenants, tenant_breakers: paused }) {
  const reasons = Object.keys(caches[0]?.refusals ?? {})
    .map((reason) => [reason, sum(caches.map(({ name }) => recentRate(name, `refused ${reason}`) || 0))])
    .filter(([, rate]) => rate > 0)
    .sort(([, a], [, b]) => b - a);
  // A cache whose loads only fail is described under Caches.
  const listed = tenants.filter(({ name, refused }) => name || refused > 0);
  $("#refusals").hidden = !reasons.length && !listed.length && !paused;
  fill($("#reasons"), reasons.length
    ? reasons.map(([reason, rate]) => keyed(reason, el("li", "", el("span", "", refusalReasons[reason] ?? reason), el("b", "warn", figure(rate)))))
    : [el("li", "dim", "None.")]);
  $("#tenants").hidden = !listed.length;
  fill($("#tenants tbody"), listed.map(tenantRow));
  setText($("#tenants-note"), paused ? `Loads are paused for ${plural(paused, "tenant")}, because too many failed.` : listed.length ? "" : "None.");
}
