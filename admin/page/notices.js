// Changes that Redis has not confirmed, and what became of them.
//
// Only the instance that took such a change knows of it, and behind a load balancer the next answer may come from another.
// So the page keeps a notice for each, by its entry in the journal, and looks for that entry in whichever journal it is given.

const noticesShown = 5;
const noticeSlot = `tiercache notices ${new URL(base, location.href).pathname}`;
// An instance that can reach Redis sends its changes well within this time.
const lostAfterMillis = 10000;
const spreadShownMillis = 30000;

// By id: { entry, fate, overruledBy, spreadAt, since, dismissed }. fate is "waiting", "lost", "spread", "overruled" or "ended".
// since is when the fate was found or, while it is waiting, when there was last a reason to go on waiting.
const notices = new Map();

const isUnconfirmed = ({ fate }) => fate === "waiting" || fate === "lost"; // a lost one arrives if its instance comes back
const isShown = ({ fate, since, dismissed }) => !dismissed && (fate !== "spread" || Date.now() - since < spreadShownMillis);
// One that has spread is still followed, since an instance that reaches Redis later may bring a change that overrules it.
const isOpen = (notice) => isShown(notice) && (isUnconfirmed(notice) || notice.fate === "spread");
const hasOpenNotices = () => [...notices.values()].some(isOpen);

function recallNotices() {
  try {
    for (const notice of JSON.parse(sessionStorage.getItem(noticeSlot)) ?? []) notices.set(notice.entry.id, { ...notice, since: Date.now() });
  } catch {
    // The browser blocks storage, so only the instance that took a change can tell of it.
  }
}

function saveNotices() {
  try {
    sessionStorage.setItem(noticeSlot, JSON.stringify([...notices.values()].filter(({ fate, dismissed }) => fate !== "spread" && !dismissed)));
  } catch {
    // As in recallNotices.
  }
}

// adoptNotices takes the entries that an instance has just said are unconfirmed.
function adoptNotices(entries) {
  for (const entry of entries) {
    const known = notices.get(entry.id);
    if (!known || (isShown(known) && isUnconfirmed(known))) notices.set(entry.id, { entry, fate: "waiting", since: Date.now() });
  }
  if (entries.length) saveNotices();
}

// An id starts with the entry's time in microseconds, and switches are ordered by that.
function overrules(later, entry) {
  const isFlip = ({ action }) => action === "set" || action === "lift";
  return isFlip(later) && isFlip(entry) && later.subject === entry.subject && later.cache === entry.cache && later.id > entry.id;
}

// fateOf returns the fields of a notice that have changed, if any.
function fateOf({ entry, fate, since, spreadAt }, { entries, error }) {
  const overruledBy = entries.findLast((later) => overrules(later, entry));
  // A change that was made once this one was known to be in force is no news.
  if (overruledBy) return spreadAt && secondsBetween(spreadAt, overruledBy.at) > 0 ? { dismissed: true } : { fate: "overruled", overruledBy };
  if (fate === "spread") return false;
  if (entry.until && secondsBetween(entry.until, latest.now) >= 0) return { fate: "ended" };
  if (entries.some(({ id, pending }) => id === entry.id && !pending)) return { fate: "spread", spreadAt: latest.now };
  const alive = instancesOf(latest).some((one) => one.name === entry.instance && isReporting(one));
  if (error || alive) return { fate: "waiting" };
  return Date.now() - since > lostAfterMillis && { fate: "lost", since };
}

// followNotices takes a whole journal.
function followNotices(reply) {
  for (const notice of [...notices.values()].filter(isOpen)) {
    const found = fateOf(notice, reply);
    if (found) Object.assign(notice, { since: Date.now() }, found);
  }
  saveNotices();
}

function describeFate({ entry: { instance }, fate, overruledBy: later }) {
  return {
    waiting: ["warning", "Not confirmed", `Redis has not confirmed it, so it holds on ${instance} only. It spreads when that instance reaches Redis, if it is still running then.`],
    lost: ["error", "Lost", `Redis never confirmed this change, and ${instance} has stopped or gone silent. Make the change again.`],
    spread: ["normal", "Confirmed", "Redis now has this change, and passes it to every instance."],
    overruled: ["warning", "Overruled", later && `A later change wins, made at ${clock(later.at)} on ${later.instance}: “${later.message}.”`],
    ended: ["normal", "Ended", "Its time has run out."],
  }[fate];
}

function shownNotices() {
  const urgency = ["lost", "waiting", "overruled", "ended", "spread"];
  return [...notices.values()]
    .filter(isShown)
    .reverse()
    .sort((a, b) => urgency.indexOf(a.fate) - urgency.indexOf(b.fate));
}

function noticeItem(notice) {
  const [tone, label, text] = describeFate(notice);
  const dismiss = button("quiet", "Dismiss", () => {
    notices.get(notice.entry.id).dismissed = true;
    saveNotices();
    poll();
  });
  return keyed(notice.entry.id, el("li", tone, el("p", "", el("b", "", `${label}. `), `“${notice.entry.message}.” ${text}`), notice.fate !== "waiting" && dismiss));
}

function showNotices() {
  const all = shownNotices();
  const more = all.length - noticesShown;
  fill($("#notices"), [...all.slice(0, noticesShown).map(noticeItem), more > 0 && el("li", "", `And ${plural(more, "other change")}, which the journal lists.`)]);
  if (!all.some(({ fate }) => fate === "waiting")) endToastOfPending();
}

function unreachedConcern({ outbox }) {
  const some = (wanted) => shownNotices().some(({ fate }) => fate === wanted);
  const writes = outbox > 0 && `Still to send: ${plural(outbox, "write")} (sets, deletes, clears and tags). They go out when Redis takes them, if this instance is still running.`;
  return [
    some("lost") && { tone: "error", title: "A change was lost" },
    (writes || some("waiting")) && { tone: "warning", title: "Changes have not reached the other instances", detail: writes },
  ];
}
