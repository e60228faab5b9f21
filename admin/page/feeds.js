// The feeds of changes from PostgreSQL, and what the headline says about them.

const laggingCaches = (feed) => feed.caches.filter(({ lag_ns: lag }) => lag > 0).sort((a, b) => b.lag_ns - a.lag_ns);

function feedConcerns({ feeds }) {
  const lagging = feeds.filter(({ lag_ns: lag }) => lag > 0);
  const faulty = feeds.filter(({ lag_ns: lag, fault }) => fault && !lag);
  const caches = [...new Set(lagging.flatMap(laggingCaches).map(({ name }) => name))];
  const subject = (found) => (found.length === 1 ? "A feed" : `${found.length} feeds`);
  const slots = (found) => listOf(found.map(({ slot }) => slot));
  return [
    lagging.length > 0 && {
      tone: "warning", title: `${subject(lagging)} may be missing writes`,
      detail: `Old values may be served from ${listOf(caches)}. See ${slots(lagging)} under Feeds.`,
    },
    faulty.length > 0 && {
      tone: "warning", title: `${subject(faulty)} ${faulty.length === 1 ? "has a fault" : "have faults"}`,
      detail: `See ${slots(faulty)} under Feeds.`,
    },
  ];
}

function describeReader({ reader, here }) {
  if (here?.active) return el("p", "", "This instance reads it.");
  return el("p", !reader && "warn", reader ? `Instance ${reader} reads it.` : "No instance is known to read it.", here && " This instance stands by.");
}

function describeFeedLag(feed) {
  const lagging = laggingCaches(feed).map(({ name, lag_ns: lag }) => `${name} (${millis(lag)})`);
  if (!lagging.length) return el("p", "", "It has no lag.");
  return el("p", "warn", `Its lag is ${millis(feed.lag_ns)}. It may have missed writes to ${lagging.join(", ")}.`);
}

// A fault is shown as it is, since it may have a statement for the operator to copy. Only its start is passed between instances.
function describeFault({ fault, here }) {
  const cut = fault.endsWith("…") && fault !== here?.fault;
  return el("div", "", el("code", "bad", fault), cut && el("p", "dim", "The log of an instance that runs the feed has the whole text."));
}

function describeFeedWork({ rows, unmapped, clears, held_wal: held }) {
  const failed = unmapped > 0 ? ` A rule failed on ${plural(unmapped, "row")}.` : "";
  return el("p", "dim", `This instance has read ${plural(rows, "row")} and made ${plural(clears, "clear")}.${failed} The slot holds ${bytes(held)} of WAL.`);
}

function showFeeds({ feeds }) {
  $("#feeds").hidden = !feeds.length;
  fill($("#feeds ul"), feeds.map((feed) => keyed(feed.slot, el("li", "", el("b", "", feed.slot),
    el("div", "", describeReader(feed), describeFeedLag(feed), feed.fault && describeFault(feed), feed.here && describeFeedWork(feed.here))))));
}
