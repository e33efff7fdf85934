// Three small charts on one time axis, under lanes of marks.

import { hourly, href, html, svg, time } from "./dom.js";

const MARKS = {
  purchase: { glyph: "▲", label: "bought", lane: 0 },
  removal: { glyph: "▼", label: "removed", lane: 1 },
  abandoned: { glyph: "■", label: "drain given up", lane: 1 },
  backoff: { glyph: "◆", label: "backoff", lane: 2 },
  halt: { glyph: "✖", label: "halt", lane: 2 },
  start: { glyph: "●", label: "start", lane: 2 },
};
const SERIES = [
  { key: "nodes", title: "Nodes", format: String },
  { key: "waiting", title: "Waiting pods", format: String },
  { key: "cost", title: "Cost", format: hourly },
];
const LEFT = 66;
const RIGHT = 10;
const LANE = 15;
const TOP = 3 * LANE + 2;
const PANEL = 84;
const PLOT = 58;
const BOTTOM = TOP + SERIES.length * PANEL;
const TICK_SECONDS = [1, 5, 15, 30, 60, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400];
const HINT = "Click a mark for its explanation, or the chart for the cluster as it was then. Times are UTC.";

export function legend() {
  const entry = ([kind, { glyph, label }]) =>
    html("li", { class: "quiet" }, html("span", { class: kind }, glyph), ` ${label}`);
  return Object.entries(MARKS).map(entry);
}

function panel({ key, title, format }, index, points, x, right) {
  const floor = TOP + (index + 1) * PANEL;
  const peak = Math.max(0, ...points.map((point) => point[key]));
  const y = (value) => (floor - (value / (peak || 1)) * PLOT).toFixed(1);
  const steps = points.map((point) => `H${x(point.at).toFixed(1)}V${y(point[key])}`).join("");
  const curve = `M${LEFT},${y(points[0]?.[key] ?? 0)}${steps}H${right}`;
  const level = (value) => [
    svg("line", { class: "rule", x1: LEFT, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value), dy: 4, "text-anchor": "end" }, value ? format(value) : "0"),
  ];
  return svg(
    "g",
    { class: key },
    level(0),
    peak ? level(peak) : [],
    svg("path", { class: "area", d: `${curve}V${floor}H${LEFT}Z` }),
    svg("path", { class: "curve", d: curve }),
    svg("text", { class: "title", x: LEFT, y: floor - PLOT - 6 }, title),
  );
}

function axis(from, to, x, width) {
  const least = (to - from) / 1000 / Math.max(1, width / 110);
  const seconds = TICK_SECONDS.find((step) => step >= least) ?? Math.ceil(least / 86400) * 86400;
  const step = seconds * 1000;
  const labels = [];
  for (let at = Math.ceil(from / step) * step; at <= to && labels.length < 50; at += step) {
    const clock = time(at).slice(11, seconds < 60 ? 19 : 16);
    const label = at % 86400000 === 0 ? time(at).slice(5, 10) : clock;
    const anchor = x(at) > width - 30 ? "end" : "middle";
    labels.push(svg("text", { x: x(at), y: BOTTOM + 16, "text-anchor": anchor }, label));
  }
  return labels;
}

function mark({ seq, at, kind, text }, x) {
  const { glyph, lane } = MARKS[kind];
  return svg(
    "a",
    { class: kind, href: href({ why: `record/${seq}` }), "aria-label": text },
    svg("title", {}, `${time(at)} ${text}`),
    svg("text", { x: x(at), y: (lane + 1) * LANE - 2 }, glyph),
  );
}

// `chosen` is the time that the rest of the page shows, if that is not the present.
export function draw(chart, readout, { from, to, points, marks }, chosen) {
  const width = chart.getBoundingClientRect().width;
  const right = width - RIGHT;
  const scale = (right - LEFT) / Math.max(1, to - from);
  const x = (at) => LEFT + (at - from) * scale;
  const upright = (kind, at) => svg("line", { class: kind, x1: at, x2: at, y1: 0, y2: BOTTOM });
  const cursor = upright("cursor", -1);
  chart.setAttribute("height", BOTTOM + 22);
  chart.replaceChildren(
    ...SERIES.map((series, index) => panel(series, index, points, x, right)),
    ...axis(from, to, x, width),
    upright("chosen", chosen >= from ? x(chosen) : -1),
    cursor,
    ...marks.map((each) => mark(each, x)),
  );

  const pointed = (event) => {
    const offset = event.clientX - chart.getBoundingClientRect().left - LEFT;
    return Math.round(Math.min(to, Math.max(from, from + offset / scale)));
  };
  const moveCursor = (to) => ["x1", "x2"].forEach((end) => cursor.setAttribute(end, to));
  chart.onpointermove = (event) => {
    const at = pointed(event);
    const point = points.findLast((each) => each.at <= at);
    const values = point ? SERIES.map(({ key, title, format }) => `${title}: ${format(point[key])}`) : [];
    const marked = event.target.closest("a")?.querySelector("title").textContent;
    readout.textContent = marked ?? [time(at), ...values].join("  ·  ");
    moveCursor(x(at));
  };
  chart.onpointerleave = () => {
    readout.textContent = HINT;
    moveCursor(-1);
  };
  chart.onclick = (event) => {
    if (!event.target.closest("a")) location.hash = href({ at: new Date(pointed(event)).toISOString() });
  };
  readout.textContent ||= HINT;
}
