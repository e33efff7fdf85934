// Asks the daemon, and keeps each answer up to date.

import { query } from "./view.js";

// The daemon lets a query wait 30 s for its turn, and a first look at a long journal takes a while.
const PATIENCE_MILLIS = 90000;
// How often an answer is renewed though no record has come, as the clock moves on.
const QUIET_MILLIS = 15000;
const RETRY_MILLIS = 900;

class Refusal extends Error {
  // `status` is 0 if there was no answer.
  constructor(message, status = 0) {
    super(message);
    this.status = status;
    // The question is at fault, and not the daemon or the way to it.
    this.isOurs = status === 400 || status === 404 || status === 414;
  }
}

export async function get(route, values = {}, { patience = PATIENCE_MILLIS, signal } = {}) {
  const token = sessionStorage.getItem("token") ?? "";
  // No token has other characters, and `fetch` would throw on them.
  const headers = /^[!-~]+$/.test(token) ? { authorization: `Bearer ${token}` } : {};
  const signals = [AbortSignal.timeout(patience), signal].filter(Boolean);
  let response, text;
  try {
    response = await fetch(`api/v1/${route}?${query(values)}`, { headers, signal: AbortSignal.any(signals) });
    text = await response.text();
  } catch (error) {
    throw new Refusal(error.name === "TimeoutError" ? "the daemon does not answer" : "the daemon cannot be reached");
  }
  let body;
  try {
    body = JSON.parse(text);
  } catch {
    throw new Refusal(`something other than the daemon answered, with HTTP ${response.status}`);
  }
  if (!response.ok) throw new Refusal(body?.error ?? `HTTP ${response.status}`, response.status);
  return body;
}

// One question that follows the view. `ask(view)` gives its parameters, or null if there is nothing
// to ask. `data` is the last answer, `isCurrent` says that it is to the present question, and
// `error` is set while the last attempt has failed.
export class Feed {
  data = null;
  error = null;
  #asked = null;
  #answered = null;
  #request = null;
  #seq = null;
  #began = 0;
  #ended = 0;

  // Between two answers it rests for `restMillis`, and for `restFactor` times as long as one took.
  constructor(route, ask, { restMillis = 0, restFactor = 2 } = {}) {
    Object.assign(this, { route, ask, restMillis, restFactor });
  }

  get isCurrent() {
    return this.#asked !== null && this.#answered === this.#asked;
  }

  get waitedMillis() {
    return this.#request ? performance.now() - this.#began : 0;
  }

  // Asks if that is due. `seq` is the newest record, and `show` is called on an answer or an error.
  async renew(view, seq, show) {
    const values = this.ask(view);
    const question = values && query(values).toString();
    if (question === this.#asked && (this.#request || !this.#isDue(values, seq))) return;
    this.#request?.abort();
    if (question !== this.#asked) this.error = null;
    [this.#asked, this.#request] = [question, null];
    if (question === null) return;

    const request = new AbortController();
    [this.#request, this.#seq, this.#began] = [request, seq, performance.now()];
    const answer = await get(this.route, values, { signal: request.signal }).then(
      (data) => ({ data, error: null }),
      (error) => ({ error }),
    );
    if (request.signal.aborted) return;
    Object.assign(this, answer);
    if (!answer.error) this.#answered = question;
    [this.#request, this.#ended] = [null, performance.now()];
    show();
  }

  #isDue(values, seq) {
    const rested = performance.now() - this.#ended;
    if (this.error && !this.error.isOurs) return rested > RETRY_MILLIS;
    if (values === null || values.at) return false;
    const rest = Math.max(this.restMillis, (this.#ended - this.#began) * this.restFactor);
    return rested >= rest && (seq !== this.#seq || rested > QUIET_MILLIS);
  }
}
