// Building elements and wording figures. Strings only ever become text nodes.

const $ = (selector, within = document) => within.querySelector(selector);

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function button(className, label, onClick) {
  const node = el("button", className, label);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

// setText and fill leave alone what has not changed, so that a selection or the focus survives a poll.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function fill(node, children) {
  const old = node.children;
  if (old.length !== children.length || children.some((child, i) => !child.isEqualNode(old[i]))) {
    node.replaceChildren(...children);
  }
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const whole = (n) => Math.round(n).toLocaleString("en");
const figure = (n) => (n >= 10 && n < 10000 ? whole(n) : compact.format(n));
const plural = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
const secondsBetween = (from, to) => (new Date(to) - new Date(from)) / 1000;

function percent(share) {
  if (share > 0 && share < 0.01) return "<1%";
  return share > 0.99 && share < 1 ? ">99%" : `${Math.round(share * 100)}%`;
}

function span(seconds) {
  const s = Math.max(0, Math.round(seconds));
  if (s < 100) return `${s} s`;
  if (s < 100 * 60) return `${Math.round(s / 60)} min`;
  return s < 48 * 3600 ? `${compact.format(s / 3600)} h` : `${whole(s / 86400)} days`;
}

