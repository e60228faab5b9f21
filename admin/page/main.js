// Polling, and what the page shows when it is signed out or has lost contact.

const pollMillis = 1000;
let latest = null;
let heardAt = 0;
let pollTimer;
let polls = 0;

function showStatus(status) {
  latest = status;
  heardAt = Date.now();
  $("#login").hidden = $("#lost").hidden = true;
  $("#board").hidden = false;
  $("#board").classList.remove("outdated");
  $("#forget").hidden = !token;
  setText($("#pulse"), `updated ${clock(heardAt)}`);
  record(status);
  adoptNotices(status.unconfirmed);
  showNotices();
  showFleetAndHeadline(status);
  showOverview(status);
  showFeeds(status);
  showSwitches(status);
  showCharts(status);
  showRefusals(status);
  showCaches(status);
  showNotes(status);
  refreshFleet();
  refreshJournal();
}

function showLogin(error) {
  const takesToken = !error.message.startsWith("the application");
  const badToken = token ? "That token was not accepted." : "";
  setText($("#login-problem"), takesToken ? badToken : "The application did not authorize you. Sign in to it, then press Open.");
  $("#login label").hidden = !takesToken;
  $("#token").required = takesToken;
  useToken("");
  document.title = "Sign in · tiercache";
  setText($("#identity"), "");
  setText($("#pulse"), "");
  $("#board").hidden = $("#lost").hidden = $("#forget").hidden = true;
  $("#login").hidden = false;
  $(takesToken ? "#token" : "#login button").focus();
}

function showLostContact(error) {
  document.title = "NO CONTACT · tiercache";
  const age = latest ? ` What you see is from ${clock(heardAt)}.` : "";
  setText($("#lost"), `No contact: ${error.message}.${age} Still trying.`);
  $("#lost").hidden = false;
  $("#board").classList.add("outdated");
}

// If another poll starts while this one waits, this one drops its reply, which may predate a change by the operator.
async function poll() {
  clearTimeout(pollTimer);
  const mine = ++polls;
  try {
    const status = await api("GET", "status");
    if (mine !== polls) return;
    showStatus(status);
  } catch (error) {
    if (mine !== polls) return;
    if (error.status === 401) return showLogin(error);
    showLostContact(error);
  }
  pollTimer = setTimeout(poll, pollMillis);
}

$("#login").onsubmit = (event) => {
  event.preventDefault();
  useToken($("#token").value);
  $("#token").value = "";
  poll();
};
$("#forget").onclick = () => {
  useToken("");
  location.reload();
};
addEventListener("hashchange", () => {
  takeTokenFromAddress();
  poll();
});
// A background tab's timers are slowed, so what it shows on return may be old.
document.addEventListener("visibilitychange", () => document.hidden || !$("#login").hidden || poll());

keepFocus();
ignoreSecondClicks();
wireFleet();
wireChanges();
wireSwitches();
wireCaches();
wireKeys();
wireWarmup();
wireJournal();
recallNotices();
recallToken();
takeTokenFromAddress();
poll();
