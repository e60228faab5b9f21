// Formatting numbers and times.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const whole = (n) => Math.round(n).toLocaleString("en");
const exact = (n) => Number(n).toLocaleString("en", { maximumSignificantDigits: 15 });
const fraction = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 }); // so that only nothing shows as 0
const figure = (n) => (n < 1 ? fraction.format(n) : n >= 10 && n < 10000 ? whole(n) : compact.format(n));
const plural = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const secondsBetween = (from, to) => (new Date(to) - new Date(from)) / 1000;
const fullStop = (text) => (/[.!?]$/.test(text) ? text : `${text}.`);

// clock formats a time of day, with the date unless that is today.
function clock(time) {
  const at = new Date(time);
  const today = at.toDateString() === new Date().toDateString();
  return `${today ? "" : `${at.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} `}${at.toLocaleTimeString("en-GB")}`;
}

// listOf names the first few, so that a hundred caches or instances take no more room than four.
function listOf(names) {
  const shown = names.length > 4 ? [...names.slice(0, 3), `${whole(names.length - 3)} more`] : names;
  return new Intl.ListFormat("en-GB").format(shown);
}

function percent(share) {
  if (share > 0 && share < 0.01) return "<1%";
  return share > 0.99 && share < 1 ? ">99%" : `${Math.round(share * 100)}%`;
}

const millis = (nanos) => (nanos < 2e9 ? `${whole(nanos / 1e6)} ms` : span(nanos / 1e9));
const ago = (time, now) => `${span(secondsBetween(time, now))} ago`;

function bytes(n) {
  if (n < 1024) return plural(n, "byte");
  if (n < 1 << 20) return `${figure(n / 1024)} KiB`;
  return n < 1 << 30 ? `${figure(n / (1 << 20))} MiB` : `${figure(n / (1 << 30))} GiB`;
}

function span(seconds) {
  const s = Math.max(0, Math.round(seconds));
  if (s < 100) return `${s} s`;
  if (s < 100 * 60) return `${Math.round(s / 60)} min`;
  return s < 48 * 3600 ? `${compact.format(s / 3600)} h` : `${whole(s / 86400)} days`;
}

