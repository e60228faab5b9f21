// Building and redrawing elements. Strings only ever become text nodes, so that no key or error can inject HTML.

const $ = (selector, within = document) => within.querySelector(selector);

// Children that are false, null or empty are left out.
function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function button(className, label, onclick) {
  return Object.assign(el("button", className, label), { type: "button", onclick });
}

// keyed gives a node an identity, so that a redraw reuses the old element with that key even if it has moved in its list.
function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

// The cells after the first are [text, tone]. Each carries its heading, for screens too narrow for a table.
function tableRow(table, key, first, cells) {
  const headings = $("thead tr", table).children;
  return keyed(key, el("tr", "", first, ...cells.map(([text, tone], i) => {
    const cell = el("td", tone, text);
    cell.dataset.label = headings[i + 1].textContent;
    return cell;
  })));
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// fill makes parent's children match the given ones. It edits the existing elements in place, so that the focus,
// a text selection, an open <details> and a click under way survive a redraw.
function fill(parent, children) {
  const focused = document.activeElement;
  const kind = (node) => `${node.nodeName} ${node.dataset?.key}`;
  const spare = Map.groupBy(parent.childNodes, kind);
  const wanted = children.filter(Boolean).map((child) => update(spare.get(kind(child))?.shift(), child));
  for (const node of [...spare.values()].flat()) node.remove();
  wanted.forEach((node, i) => parent.childNodes[i] === node || parent.insertBefore(node, parent.childNodes[i] ?? null));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // moving an element blurs it
}

function update(old, fresh) {
  if (!old) return fresh;
  if (old instanceof Text) {
    setText(old, fresh.data);
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  old.onclick = fresh.onclick;
  fill(old, [...fresh.childNodes]);
  return old;
}

// When the control with the focus goes away, the focus moves to the part of the page that held it.
// It does not move to the next control, which a second Enter would then press.
function keepFocus() {
  let control, part;
  document.addEventListener("focusin", ({ target }) => {
    if (target.closest("#toast, dialog")) return;
    control = target;
    part = target.closest("[tabindex='-1']");
  });
  const shown = (node) => node?.getClientRects().length > 0;
  new MutationObserver(() => {
    const active = document.activeElement;
    if (!control || (active !== document.body && shown(active))) return;
    if (!shown(control)) (shown(part) ? part : $("#banner")).focus({ preventScroll: true });
    else if (!shown(active)) control.focus({ preventScroll: true });
  }).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden"] });
}

// The first half of a double click or tap may put another control under the pointer, so the second half is ignored.
function ignoreSecondClicks() {
  const withinMillis = 500;
  const withinPixels = 32;
  let last;
  document.addEventListener("click", (event) => {
    if (!event.detail) return; // from the keyboard
    const again = last && event.timeStamp - last.timeStamp < withinMillis &&
      Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) < withinPixels;
    if (!event.target.closest("button")) return;
    last = event;
    if (again || event.detail > 1) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, { capture: true });
}

