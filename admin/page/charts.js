// Turning counters into rates, and rates into charts.

const keptSeconds = 300;
const longestStepSeconds = 15; // if two readings are further apart, the chart shows a gap between them
const samples = []; // { from, to, share, rates by cache }, with times in seconds on this browser's clock
const lastReadings = new Map(); // by instance, since a load balancer may show us several

function countersOf({ answers, loads, refusals }) {
  const { l1, l2, source, fallback, errors, stale, misses = 0 } = answers;
  return {
    l1, l2, source, fallback, errors, stale, misses,
    succeeded: loads.found + loads.not_found,
    failed: loads.failed + loads.timed_out + loads.panicked,
    refused: sum(Object.values(refusals)),
    ...Object.fromEntries(Object.entries(refusals).map(([reason, count]) => [`refused ${reason}`, count])),
  };
}

function record(status) {
  const now = Date.now() / 1000;
  const counters = new Map(status.caches.map((cache) => [cache.name, countersOf(cache)]));
  const last = lastReadings.get(status.instance);
  const seconds = last ? secondsBetween(last.time, status.now) : 0;
  if (last && seconds >= 0 && seconds < 0.5) return; // too short to give a steady rate
  lastReadings.set(status.instance, { time: status.now, seenAt: now, counters });
  if (seconds > 0 && seconds <= longestStepSeconds) {
    const rates = new Map();
    for (const [name, counts] of counters) {
      const before = last.counters.get(name) ?? counts;
      rates.set(name, Object.fromEntries(Object.keys(counts).map((k) => [k, Math.max(0, counts[k] - before[k]) / seconds])));
    }
    samples.push({ from: last.seenAt, to: now, share: status.budget.share, rates });
  }
  while (samples.length && samples[0].to < now - keptSeconds) samples.shift();
  for (const [instance, { seenAt }] of lastReadings) {
    if (seenAt < now - longestStepSeconds) lastReadings.delete(instance);
  }
}

const groupRate = (sample, counter) => sum([...sample.rates.values()].map((rates) => rates[counter]));

// recentRate returns the counters' combined rate over the last ten seconds, or NaN until there is a sample.
function recentRate(cache, ...counters) {
  const recent = samples.filter((s) => s.to > samples.at(-1).to - 10 && s.rates.has(cache));
  const counted = sum(recent.map((s) => (s.to - s.from) * sum(counters.map((c) => s.rates.get(cache)[c]))));
  return counted / sum(recent.map((s) => s.to - s.from));
}

const recentReads = (cache) => recentRate(cache, "l1", "l2", "source", "fallback", "errors", "misses");

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function roundUp(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= n);
}

function unbrokenRuns(shown) {
  const runs = [];
  shown.forEach((sample, i) => {
    if (i === 0 || sample.from > shown[i - 1].to) runs.push([]);
    runs.at(-1).push(sample);
  });
  return runs;
}

// drawChart stacks the series, which are [counter, label]. Those in aside appear only in the legend,
// because they are so large that they would flatten the others.
function drawChart(card, { series, aside = [], budget = 0 }) {
  const svg = $("svg", card);
  const { width, height } = svg.getBoundingClientRect();
  const [left, top, bottom] = [38, 8, height - 18];
  const now = samples.at(-1)?.to ?? 0;
  const seconds = [60, 120].find((s) => now - (samples[0]?.to ?? 0) <= s) ?? keptSeconds;
  const stacked = (sample, layers) => sum(series.slice(0, layers).map(([counter]) => groupRate(sample, counter)));
  const peak = roundUp(1.05 * Math.max(1, budget, ...samples.map((s) => Math.max(stacked(s, series.length), budget && s.share))));
  const x = (time) => width - ((now - time) / seconds) * (width - left);
  const y = (rate) => bottom - (rate / peak) * (bottom - top);
  const points = (run, rate) => run.map((s) => `${x(s.to).toFixed(1)},${y(rate(s)).toFixed(1)}`);

  const shapes = [0, peak / 2, peak].flatMap((rate) => [
    shape("line", { class: "grid", x1: left, x2: width, y1: y(rate), y2: y(rate) }),
    shape("text", { x: left - 6, y: y(rate) + 4, "text-anchor": "end" }, compact.format(rate)),
  ]);
  shapes.push(shape("text", { x: left, y: height - 3 }, `${seconds / 60} min ago`));
  shapes.push(shape("text", { x: width, y: height - 3, "text-anchor": "end" }, now ? clock(now * 1000) : "measuring…"));
  for (const run of unbrokenRuns(samples)) {
    series.forEach(([counter], i) => {
      const outline = [...points(run, (s) => stacked(s, i + 1)), ...points(run, (s) => stacked(s, i)).reverse()];
      shapes.push(shape("polygon", { class: counter, points: outline.join(" ") }));
    });
  }
  if (budget && samples.length) {
    const line = points([{ ...samples[0], to: now - seconds }, ...samples], (s) => s.share);
    shapes.push(shape("polyline", { class: "budget", points: line.join(" ") }));
  }
  svg.replaceChildren(...shapes);

  const entry = (className, label, value) => el("li", className, `${label} `, el("b", "", value));
  const legend = [...series, ...aside].map(([counter, label]) => entry(counter, label, now ? figure(groupRate(samples.at(-1), counter)) : "–"));
  if (budget) legend.push(entry("budget", "budget", figure(budget)));
  fill($(".legend", card), legend);
}

function showCharts(status) {
  drawChart($("#answers-chart"), {
    series: [["l1", "L1"], ["l2", "Redis"], ["source", "database"], ["fallback", "fallback"], ["errors", "errors"]],
  });
  drawChart($("#loads-chart"), {
    series: [["succeeded", "succeeded"], ["failed", "failed"]],
    aside: [["refused", "refused, not drawn"]],
    budget: status.budget.share,
  });
  $("#balanced").hidden = lastReadings.size < 2;
  setText($("#balanced"), `${lastReadings.size} instances have answered at this address of late. Each figure is of the one that answered, not their sum.`);
}

