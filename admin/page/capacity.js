// The size of a cache's L1: whether it is enough, and changing it.

const describeCapacity = ({ capacity, unit }) => (unit === "bytes" ? bytes(capacity) : `${whole(capacity)} ${capacity === 1 ? "entry" : "entries"}`);

function showCapacity({ l1 }) {
  const evicted = l1.evicted_age_ns > 0 ? `Entries are evicted after about ${millis(l1.evicted_age_ns)}.` : "At this size, nothing has been evicted in the last minute.";
  fill($("#capacity"), [
    el("p", "", `It has room for ${describeCapacity(l1)}, and is ${percent(l1.fill)} full. ${evicted}`),
    l1.too_small && el("p", "warn", "It is too small: many reads miss keys that it has evicted."),
  ]);
}

function capacityConcern({ caches }) {
  const cramped = caches.filter(({ l1 }) => l1.too_small).map(({ name }) => name);
  return cramped.length > 0 && { tone: "warning", title: "L1 is too small", detail: `Many reads of ${listOf(cramped)} miss keys that L1 has evicted.` };
}

function resize({ name, l1 }) {
  const inBytes = l1.unit === "bytes";
  ask({
    question: `Resize L1 of ${name}?`,
    consequence: `It now has room for ${describeCapacity(l1)}. Only the instance that gets this request changes, and only until it stops. ` +
      "A smaller L1 evicts what is read least. A larger one needs memory that the process may not have.",
    subject: {
      label: inBytes ? "New size in MiB" : "New size in entries",
      attributes: inBytes
        ? { inputMode: "decimal", pattern: "\\s*(?=.*[1-9])\\d{1,7}(\\.\\d{1,3})?\\s*", title: "A number above zero, such as 256" }
        : { inputMode: "numeric", pattern: "\\s*(?=.*[1-9])\\d{1,12}\\s*", title: "A whole number above zero, such as 100000" },
      fields: (text) => ({ size: Math.round(Number(text) * (inBytes ? 1 << 20 : 1)) }),
    },
    local: true,
    verb: "Resize",
  }, (answer) => invalidate("PUT", cachePath(name, "size"), JSON.stringify(answer)));
}
