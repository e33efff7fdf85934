// Fetches what the fragment asks for, keeps it up to date, and says so when it is not.

import { Feed, get } from "./api.js";
import { draw, startChart } from "./chart.js";
import { mountCost } from "./cost.js";
import { element, html, patch, time } from "./dom.js";
import * as explanation from "./explanation.js";
import * as panels from "./panels.js";
import { startSearch } from "./search.js";
import { amend, go, isSpan, view } from "./view.js";

const POLL_MILLIS = 1000;
// `head` does no work, so a daemon that takes this long over it is not answering.
const HEAD_MILLIS = 4000;
const LATE_MILLIS = 10000;
// While a button is held, nothing moves from under the pointer.
const PRESS_MILLIS = 1500;

const status = new Feed("status", ({ at }) => ({ at, detail: "nodes" }));
const timeline = new Feed("timeline", ({ at, since, until }) => ({ since, until: until ?? (isSpan(since) ? at : null) }));
const cost = mountCost(element("cost"));

// A panel with a route of its own adds its feed here.
const FEEDS = [status, timeline, cost.feed, ...explanation.feeds];

// What fills each place in index.html, from the top down. Each entry is called with the status and
// the view, and returns a list of elements: give each an `id` or a `data-key`.
const PLACES = {
  // Banners, above the figures.
  alerts: [panels.saving, panels.alerts],
  figures: [panels.figures],
  // Cards, below the timeline.
  tables: [panels.tables],
  nodes: [panels.nodes],
};

let head = { seq: null, error: null };
// When the page was last known to be right, by this computer's clock.
let confirmed = null;
let pressed = -Infinity;

// Why the page may be behind the cluster.
function staleness() {
  const errors = [head.error, ...[status, timeline].map((feed) => (feed.error?.isOurs ? null : feed.error))];
  return errors.find(Boolean)?.message ?? (status.waitedMillis > LATE_MILLIS ? "the daemon is slow to answer" : null);
}

function trouble(stale) {
  if (stale) {
    const age = confirmed === null ? "" : ` since ${time(confirmed)}`;
    return [html("span", {}, `Not up to date${age}: ${stale}. Trying again.`)];
  }
  const wrong = (status.error ?? timeline.error)?.message;
  return wrong ? [html("span", {}, `This view cannot be shown: ${wrong}. `), html("a", { href: "#" }, "Start again")] : [];
}

function showStanding() {
  const { at } = view();
  const needsToken = head.error?.status === 401;
  const stale = needsToken ? null : staleness();
  if (!head.error && !stale && status.isCurrent) confirmed = Date.now();
  element("login").hidden = !needsToken;
  element("refused").hidden = !sessionStorage.getItem("token");
  element("layout").hidden = needsToken || !status.data;
  patch(element("trouble"), needsToken ? [] : trouble(stale));
  document.body.classList.toggle("stale", Boolean(stale || status.error));
  document.title = stale ? "Stale · Plimsoll" : "Plimsoll";
  element("live").hidden = !at;
  const state = stale || status.error ? "Stale ·" : !status.isCurrent ? "Loading ·" : at ? "As it was at" : "Live ·";
  const parts = status.data && !needsToken ? [`${state} `, `${time(status.data.at)} · #${status.data.seq}`] : [];
  patch(element("moment"), parts.map((part, index) => html("span", { class: index ? "brief" : null }, part)));
  element("moment").classList.toggle("past", Boolean(at));
}

function showControls({ at, since, until, filter }) {
  const range = element("range");
  range.value = until ? "other" : (since ?? "");
  if (range.selectedIndex < 0) range.value = "other";
  for (const [id, value] of Object.entries({ at, filter })) {
    if (document.activeElement !== element(id)) element(id).value = value ?? "";
  }
}

function render() {
  if (performance.now() < pressed + PRESS_MILLIS) return;
  showStanding();
  if (element("layout").hidden) return;
  const asked = view();
  showControls(asked);
  for (const [id, parts] of Object.entries(PLACES)) patch(element(id), parts.flatMap((part) => part(status.data, asked)));
  if (timeline.data) draw(timeline.data, asked.at ? status.data.at : null);
  cost.show(status.data, asked);
  explanation.showExplanation();
}

function renew() {
  if (!head.error) FEEDS.forEach((feed) => feed.renew(view(), head.seq, render));
}

async function askHead() {
  head = await get("head", {}, { patience: HEAD_MILLIS }).catch((error) => ({ seq: head.seq, error }));
  renew();
  showStanding();
}

async function poll() {
  if (!document.hidden) await askHead();
  setTimeout(poll, POLL_MILLIS);
}

// The page's times are UTC, so one that is typed with no zone or no day needs none.
function typedMoment(text) {
  const dated = /^\d\d?:\d\d/.test(text) ? `${time(status.data.at).slice(0, 11)}${text.replace(/^\d:/, "0$&")}` : text;
  return /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?$/.test(dated) ? `${dated.replace(" ", "T")}Z` : dated;
}

function onSubmit(id, act) {
  element(id).onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}

onSubmit("login", () => {
  sessionStorage.setItem("token", element("token").value.trim());
  element("token").value = "";
  askHead();
});
onSubmit("when", () => go({ at: typedMoment(element("at").value.trim().replace(/ ago$/, "")) }));
element("live").onclick = () => go({ at: null, until: null, since: isSpan(view().since) ? view().since : null });
element("range").onchange = (event) => go({ since: event.target.value, until: null });
element("filter").oninput = (event) => amend({ filter: event.target.value });
addEventListener("hashchange", () => {
  pressed = -Infinity;
  renew();
  render();
});
addEventListener("pointerdown", () => {
  pressed = performance.now();
  setTimeout(render, PRESS_MILLIS + 1);
});
addEventListener("click", () => {
  pressed = -Infinity;
  setTimeout(render);
});
// A tab that was hidden has not been polling.
document.addEventListener("visibilitychange", () => document.hidden || askHead());
addEventListener("resize", render);
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.setProperty("--top", `${target.offsetHeight}px`);
}).observe(element("top"));
startSearch();
startChart();
poll();
