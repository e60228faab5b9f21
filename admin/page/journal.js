// The journal of what operators did, on any instance.

const journalPeriodMillis = 5000;
const entriesShown = 8;
let journal = { entries: [], total: 0 }; // the last reply, with an error if it is out of date
let showsAllEntries = false;
let journalAskedAt = -Infinity;
let askingJournal = false;

// The journal is polled apart from the status, which must not wait for Redis. While a change is unconfirmed
// it is read whole and at each poll, since that is how the page learns what became of the change.
async function refreshJournal() {
  const following = hasOpenNotices();
  if (askingJournal || (!following && performance.now() - journalAskedAt < journalPeriodMillis)) return;
  askingJournal = true;
  journalAskedAt = performance.now();
  try {
    const reply = await api("GET", following || showsAllEntries ? "journal" : `journal?limit=${entriesShown}`);
    // Behind a load balancer, an instance that has lost Redis may know less than the last one did.
    journal = reply.error && reply.total < journal.total ? { ...journal, error: reply.error } : reply;
    if (following) followNotices(reply);
  } catch (error) {
    journal = { ...journal, error: error.message };
  }
  askingJournal = false;
  showJournal();
}

function refreshJournalSoon() {
  journalAskedAt = -Infinity;
}

function entryItem({ id, at, message, reason, instance, client, pending }) {
  const where = [instance && `on ${instance}`, client && `from ${client}`].filter(Boolean).join(", ");
  return keyed(id, el("li", "",
    el("p", "", el("time", "dim", clock(at)), el("b", "", fullStop(message)), pending && el("span", "tag warn", "not confirmed by Redis")),
    el("p", "", reason && `Reason: ${fullStop(reason)} `, el("span", "dim", where && `Done ${where}.`))));
}

function showJournal() {
  const { entries, total, error } = journal;
  const reach = latest.redis ? "all instances" : "this instance";
  setText($("#journal small"), error ? "may be out of date, since it cannot be read just now" : `${reach}, newest first, your time`);
  const items = entries.slice(0, showsAllEntries ? total : entriesShown).map(entryItem);
  fill($("#entries"), items.length || error ? items : [el("li", "dim", "Nobody has set a switch, cleared a cache or changed anything here.")]);
  $("#all-entries").hidden = total <= entriesShown;
  setText($("#all-entries"), showsAllEntries ? "Show fewer" : `Show all ${whole(total)}`);
}

function wireJournal() {
  $("#all-entries").onclick = () => {
    showsAllEntries = !showsAllEntries;
    refreshJournalSoon();
    refreshJournal();
    showJournal();
  };
}
