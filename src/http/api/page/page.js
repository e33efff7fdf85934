// Fetches what the fragment asks for, and keeps it up to date.

import { draw, legend } from "./chart.js";
import { href, query, time, view } from "./dom.js";
import * as panels from "./panels.js";

const POLL_MILLIS = 1000;
// How often an explanation, which searches the journal, is renewed, and a quiet cluster's figures.
const SLOW_MILLIS = 15000;

const element = (id) => document.getElementById(id);
const fill = (id, children) => element(id).replaceChildren(...children);
let shown = null;
let explained = { key: null, when: 0 };

async function get(route, values = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/v1/${route}?${query(values)}`, { headers });
  element("login").hidden = response.status !== 401;
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

function render() {
  if (!shown) return;
  const { status, timeline } = shown;
  const past = Boolean(view().at);
  element("layout").hidden = false;
  element("live").hidden = !past;
  element("moment").classList.toggle("past", past);
  element("moment").textContent = `${past ? "As it was at" : "Live ·"} ${time(status.at)} · #${status.seq}`;
  element("range").value = view().since ?? "";
  fill("alerts", panels.alerts(status));
  fill("figures", panels.figures(status));
  fill("tables", panels.tables(status));
  fill("nodes", panels.nodes(status, element("filter").value));
  draw(element("chart"), element("readout"), timeline, past ? status.at : NaN);
}

async function renewFigures(head) {
  const { at, since } = view();
  const moved = shown?.seq !== head.seq || Date.now() > shown.when + SLOW_MILLIS;
  if (!moved && shown.hash === location.hash) return;
  const hash = location.hash;
  const next = { ...shown, hash, at, since, seq: head.seq, when: Date.now() };
  if (!shown || shown.at !== at || (moved && !at)) next.status = await get("status", { at, detail: "nodes" });
  if (moved || shown.since !== since) next.timeline = await get("timeline", { since });
  shown = next;
  render();
}

async function renewExplanation() {
  const { why, at } = view();
  const key = `${why} ${at}`;
  const stale = !at && Date.now() > explained.when + SLOW_MILLIS;
  if (key === explained.key && !stale) return;
  const invitation = "Pick a pod, a node, a group or a mark on the timeline to see its explanation.";
  const parts = why
    ? await get("why", { subject: why, at }).then(panels.explanation, (error) => panels.notice(why, error.message))
    : panels.notice("Why?", invitation);
  explained = { key, when: Date.now() };
  fill("explanation", parts);
}

async function renew() {
  try {
    const head = await get("head");
    await renewFigures(head);
    await renewExplanation();
    element("trouble").hidden = true;
  } catch (error) {
    element("trouble").textContent = `Not up to date: ${error.message}`;
    element("trouble").hidden = !element("login").hidden && !sessionStorage.getItem("token");
    element("live").hidden = !view().at;
  }
}

// One renewal at a time, so that a slow answer cannot overwrite a newer one.
let queue = Promise.resolve();
const enqueue = () => (queue = queue.then(renew));

async function poll() {
  if (!document.hidden) await enqueue();
  setTimeout(poll, POLL_MILLIS);
}

element("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", element("token").value.trim());
  enqueue();
};
element("ask").onsubmit = (event) => {
  event.preventDefault();
  location.hash = href({ why: element("subject").value.trim() });
};
element("live").onclick = () => (location.hash = href({ at: null }));
element("range").onchange = (event) => (location.hash = href({ since: event.target.value }));
element("filter").oninput = render;
addEventListener("resize", render);
addEventListener("hashchange", enqueue);
fill("legend", legend());
poll();
