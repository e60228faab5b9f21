// Calls to the API, and the token.

// The API's paths are relative to the page's address, which may lack its trailing slash.
const lastSegment = location.pathname.split("/").pop();
const base = lastSegment ? `./${lastSegment}/` : "./";
const tokenSlot = `tiercache token ${new URL(base, location.href).pathname}`;
const patienceMillis = { GET: 4000, other: 30000 };

let token = "";

function useToken(text) {
  token = text.trim();
  try {
    if (token) sessionStorage.setItem(tokenSlot, token);
    else sessionStorage.removeItem(tokenSlot);
  } catch {
    // The browser blocks storage, so a reload will ask again.
  }
}

function recallToken() {
  try {
    token = sessionStorage.getItem(tokenSlot) ?? "";
  } catch {
    // The browser blocks storage, so the page will ask for the token.
  }
}

function takeTokenFromAddress() {
  // A plus is part of many tokens, and must not be read as a space.
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (given === null) return;
  history.replaceState(null, "", location.href.split("#")[0]);
  useToken(given);
}

// An ApiError has no status if nothing answered.
class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function api(method, path, body) {
  if (/[^!-~]/.test(token)) throw new ApiError("no header can carry this token", 401);
  let response, text;
  try {
    response = await fetch(base + path, {
      method,
      body,
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.timeout(patienceMillis[method] ?? patienceMillis.other),
    });
    text = await response.text();
  } catch (error) {
    throw new ApiError(error.name === "TimeoutError" ? "no answer in time" : "the service cannot be reached");
  }
  let reply;
  try {
    reply = JSON.parse(text);
  } catch {
    throw new ApiError(`HTTP ${response.status} from something other than the admin API`, response.status);
  }
  if (!response.ok) throw new ApiError(reply.error ?? `HTTP ${response.status}`, response.status);
  return reply;
}

const cachePath = (name, rest) => `caches/${encodeURIComponent(name)}/${rest}`;

