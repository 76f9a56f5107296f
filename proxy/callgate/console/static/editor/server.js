// Requests to the console, and the stream of what changes.

const PATIENCE_MS = 60_000; // a linter may take 20 s
const RETRY_MS = 1000;
const SILENCE_MS = 45_000; // the stream is never quiet for this long, unless it is dead

export const page = document.querySelector("#editor").dataset;

const SIGNED_OUT = { code: "SIGNED_OUT", message: "You are signed out. Sign in again in a new tab, then come back." };
const NO_ANSWER = { code: "NO_ANSWER", message: "Callgate did not answer." };

const address = (action) => `${page.address}${action}?${new URLSearchParams({ site: page.site })}`;
const isSignedOut = (response) => response.type === "opaqueredirect" || [401, 403, 404].includes(response.status);

// A new sign-in, made in another tab, has another token for forms.
async function renewToken(signal) {
  const response = await fetch(address(""), { redirect: "manual", signal });
  if (!response.ok) return false;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("#editor").dataset;
  if (fresh.person !== page.person) return false;
  page.token = fresh.token;
  return true;
}

async function post(action, fields, signal) {
  const attempt = () => {
    const body = fields instanceof URLSearchParams ? fields : JSON.stringify(fields);
    const headers = { accept: "application/json", "x-csrf-token": page.token };
    return fetch(address(action), { method: "POST", headers, body, redirect: "manual", signal });
  };
  const response = await attempt();
  return isSignedOut(response) && (await renewToken(signal)) ? attempt() : response;
}

// The answer, or {error: {code, message}}. It never throws.
export async function ask(action, fields) {
  try {
    const response = await post(`/${action}`, fields, AbortSignal.timeout(PATIENCE_MS));
    if (isSignedOut(response)) return { error: SIGNED_OUT };
    if (response.status === 413) return { error: { code: "TOO_LARGE", message: "The text is too large to send." } };
    const answer = await response.json();
    return response.ok ? answer : { error: { code: "NO_ANSWER", message: answer.error } };
  } catch {
    return { error: NO_ANSWER };
  }
}

// Whether an error says nothing about the file, so that asking again may help.
export const isPassing = (error) => ["SIGNED_OUT", "NO_ANSWER", "STATE_UNAVAILABLE"].includes(error.code);

// Every connection starts with the whole present state, so nothing is missed between two.
export class Stream {
  #handlers;
  #watched;
  #stop = new AbortController();

  // handlers: work({html, now}), stamps([[path, stamp]]), and state("live" | "offline" | "signed-out").
  constructor(handlers) {
    this.#handlers = handlers;
    // A browser allows a host six connections, so a hidden page gives its own up.
    document.addEventListener("visibilitychange", () => this.#restart());
  }

  watch(folders, files) {
    const watched = { folders, files };
    if (JSON.stringify(watched) === JSON.stringify(this.#watched)) return;
    this.#watched = watched;
    this.#restart();
  }

  async #restart() {
    this.#stop.abort();
    const { signal } = (this.#stop = new AbortController());
    while (!signal.aborted && !document.hidden) {
      const state = await this.#listen(signal).catch(() => "offline");
      if (signal.aborted) return;
      this.#handlers.state(state);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  async #listen(stopped) {
    const dead = new AbortController();
    const response = await post("/events", this.#watched, AbortSignal.any([stopped, dead.signal]));
    if (!response.ok) return isSignedOut(response) ? "signed-out" : "offline";
    this.#handlers.state("live");
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ""; ; ) {
      const timer = setTimeout(() => dead.abort(), SILENCE_MS);
      const { value, done } = await reader.read().finally(() => clearTimeout(timer));
      if (done) return "offline";
      const events = (rest + value).split("\n\n");
      rest = events.pop();
      for (const event of events) {
        const [, name, data] = event.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
        if (name === "work" || name === "stamps") this.#handlers[name](JSON.parse(data));
      }
    }
  }
}
