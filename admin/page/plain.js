// Errors and reasons in an operator's words.

// The first match wins. The patterns match errors from Go's standard library, Redis and tiercache.
const knownErrors = [
  [/no result within LoadTimeout \((.*?)\)/, (limit) => `The load took longer than its limit of ${limit}.`],
  [/\bpanic: /, () => "The application's code crashed."],
  [/connection refused/, () => "The server refused the connection."],
  [/no such host/, () => "The server's name could not be found."],
  [/no route to host|network is unreachable/, () => "The network has no way to the server."],
  [/connection reset|broken pipe|\bEOF\b|closed network connection|bad connection/, () => "The connection was cut."],
  [/i\/o timeout|deadline exceeded|did not answer in time|pool timeout/, () => "The server did not answer in time."],
  [/context canceled/, () => "The request was cancelled."],
  [/\b(x509|tls): /, () => "A secure connection could not be set up."],
  [/\b(NOAUTH|WRONGPASS)\b/, () => "Redis did not accept the user name or password."],
  [/\bNOPERM\b/, () => "Redis does not allow this user a command or key that the cache needs."],
  [/\bOOM\b/, () => "Redis is out of memory."],
  [/\bREADONLY\b/, () => "This Redis server is a replica, and takes no writes."],
  [/\bLOADING\b/, () => "Redis is still starting."],
  [/\bCLUSTERDOWN\b/, () => "The Redis cluster is down."],
];

// plainError rewrites a known error as a plain sentence. From any other it removes the names of Go packages.
function plainError(raw) {
  const key = /invalid key: (".*") is no (u?int\d*\b)?/s.exec(raw);
  if (key) return `${key[1]} is not a key of this cache${key[2] ? `, whose keys are whole numbers${raw.endsWith("out of range") ? " with fewer digits" : ""}` : ""}.`;
  for (const [pattern, say] of knownErrors) {
    const match = pattern.exec(raw);
    if (match) return say(match[1]);
  }
  return fullStop(sentence(raw.replace(/\b(tiered|warmup): (loading from \S+: )?/g, "")));
}

// explained shows an error in plain words. A click reveals the original, which names addresses and can be searched for.
function explained(raw, lead = "") {
  const plain = plainError(raw);
  if (plain === fullStop(sentence(raw))) return el("p", "", lead, plain);
  return el("details", "", el("summary", "", lead, plain), el("code", "", raw));
}

const reasonTerms = [
  [/core loads/, "database loads for core caches"],
  [/(\d) loads succeeded/, "$1 database loads succeeded"],
  [/demand of ([\d.]+) loads a second/, "a demand for $1 database loads a second"],
  [/this instance's (?=\d)/, "this instance's budget of "],
  [/more than the (\d+) slots/, "more than the $1 that may run at once"],
  [/calm for (.+?) after (\w+)/, "stepping down from $2 after $1 without trouble"],
  [/all is well/, "no sign of trouble"],
];

// plainReason rewords the reason for an automatic level. A reason that an operator typed is left as it is.
function plainReason(reason, manual) {
  return manual ? reason : fullStop(sentence(reasonTerms.reduce((text, [term, plain]) => text.replace(term, plain), reason)));
}

