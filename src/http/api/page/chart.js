// Three small charts on one time axis, under lanes of marks.

import { element, hourly, patch, say, svg, time } from "./dom.js";
import { amend, go, href, isSpan, view } from "./view.js";

// Each kind has a lane of its own. The rare ones have it only while they have a mark.
const MARKS = {
  purchase: { glyph: "▲", label: "ordered", always: true },
  removal: { glyph: "▼", label: "removed", always: true },
  backoff: { glyph: "◆", label: "backoff", always: true },
  abandoned: { glyph: "■", label: "given up" },
  halt: { glyph: "✖", label: "halt" },
  start: { glyph: "●", label: "start" },
};
const SERIES = [
  { key: "nodes", title: "Nodes", format: String },
  { key: "waiting", title: "Waiting pods", format: String },
  { key: "cost", title: "Cost", format: hourly },
];
const LEFT = 66;
const RIGHT = 22;
const LANE = 20;
const PANEL = 84;
const PLOT = 58;
// In pixels: the room of a mark and its count, how far the pointer is drawn to a peak, and the least drag.
const MARK_WIDTH = 32;
const SNAP = 5;
const DRAG = 8;
const SPAN_MIN_MILLIS = 10000;
const KEY_STEPS = 100;
const TICK_SECONDS = [1, 5, 15, 30, 60, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400];
const HINT = "Click for the cluster as it was, and drag to zoom. Keys: ← → time, with Shift by change; ↑ ↓ marks; + − zoom.";

const chart = element("chart");
// The timeline and its scale, as last drawn.
let drawn = null;
// Where the pointer is, and where it was pressed, in the chart's pixels.
let pointer = null;
let pressed = null;

const second = (millis) => Math.floor(millis / 1000);

function panel({ key, title, format }, floor, { points, x, right }) {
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
    { class: key, "data-key": key },
    level(0),
    peak ? level(peak) : [],
    svg("path", { class: "area", d: `${curve}V${floor}H${LEFT}Z` }),
    svg("path", { class: "curve", d: curve }),
    svg("text", { class: "title", x: LEFT, y: floor - PLOT - 6 }, title),
  );
}

function axis({ from, to, x, right, bottom }) {
  const least = (to - from) / 1000 / Math.max(1, (right - LEFT) / 70);
  const seconds = TICK_SECONDS.find((step) => step >= least) ?? Math.ceil(least / 86400) * 86400;
  const step = seconds * 1000;
  const labels = [];
  for (let at = Math.ceil(from / step) * step; at <= to && labels.length < 50; at += step) {
    const clock = time(at).slice(11, seconds < 60 ? 19 : 16);
    const label = at % 86400000 === 0 ? time(at).slice(5, 10) : clock;
    labels.push(svg("text", { x: x(at), y: bottom + 16, "text-anchor": "middle" }, label));
  }
  return svg("g", { "data-key": "axis" }, labels);
}

// The daemon merges marks for a wide chart. This merges those that still overlap here.
function merged(marks, x) {
  const all = [];
  for (const mark of marks) {
    const previous = all.at(-1);
    if (!previous || x(mark.at) - x(previous.at) >= MARK_WIDTH) all.push({ ...mark });
    else Object.assign(previous, { count: previous.count + mark.count, last: mark.last });
  }
  return all;
}

function lane(kind, top, { marks, x }) {
  const { glyph, label } = MARKS[kind] ?? { glyph: "●", label: kind };
  const y = top + LANE - 6;
  const mark = ({ seq, at, last, count, text }) => {
    const range = [at, last].map((end) => new Date(end).toISOString());
    const target = count > 1 ? { why: null, marks: [kind, ...range].join() } : { why: `record/${seq}`, marks: null };
    const title = `${time(at)} ${text}${count > 1 ? `, and ${count - 1} more` : ""}`;
    return svg(
      "a",
      { class: kind, href: href(target), tabindex: -1, "data-key": seq, "data-at": at, "aria-label": title },
      svg("rect", { x: x(at) - 10, y: top, width: count > 1 ? MARK_WIDTH : 20, height: LANE }),
      svg("text", { x: x(at), y }, glyph),
      count > 1 ? svg("text", { class: "count", x: x(at) + 6, y }, count > 999 ? `${Math.floor(count / 1000)}k` : count) : null,
    );
  };
  return svg(
    "g",
    { "data-key": `lane-${kind}` },
    svg("text", { x: LEFT - 12, y, "text-anchor": "end" }, label),
    merged(marks.filter((each) => each.kind === kind), x).map(mark),
  );
}

const upright = (kind, at) => svg("line", { class: kind, x1: at, x2: at, y1: 0, y2: drawn.bottom });

// `chosen` is the time that the rest of the page shows, or null if that is the present.
export function draw(timeline, chosen) {
  const { from, to, marks } = timeline;
  const usual = Object.keys(MARKS).filter((kind) => MARKS[kind].always);
  const kinds = [...new Set([...usual, ...marks.map((mark) => mark.kind)])];
  const right = chart.getBoundingClientRect().width - RIGHT;
  const scale = (right - LEFT) / Math.max(1, to - from);
  const floor = (index) => kinds.length * LANE + (index + 1) * PANEL;
  const x = (at) => LEFT + (at - from) * scale;
  drawn = { ...timeline, chosen, right, scale, x, bottom: floor(SERIES.length - 1) };
  chart.setAttribute("height", drawn.bottom + 22);
  patch(element("plot"), [
    ...SERIES.map((series, index) => panel(series, floor(index), drawn)),
    axis(drawn),
    chosen !== null && second(from) <= second(chosen) && second(chosen) <= second(to) ? upright("chosen", x(Math.min(chosen, to))) : null,
    ...kinds.map((kind, index) => lane(kind, index * LANE, drawn)),
  ]);
  drawPointer();
}

function timeAt(offset) {
  const { from, to, scale } = drawn;
  return Math.min(to, Math.max(from, from + (offset - LEFT) / scale));
}

// A burst may be narrower than a pixel, so the highest point near the pointer is taken.
function pointedTime(offset) {
  const { points, x } = drawn;
  const near = points.filter((point) => Math.abs(x(point.at) - offset) <= SNAP);
  const height = (a, b) => b.waiting - a.waiting || b.nodes - a.nodes || b.cost - a.cost;
  return near.sort(height)[0]?.at ?? timeAt(offset);
}

function readout(at) {
  const point = drawn.points.findLast((each) => second(each.at) <= second(at));
  const values = point ? SERIES.map(({ key, title, format }) => `${title}: ${format(point[key])}`) : [];
  return [time(at), ...values].join(" · ");
}

const isDragging = () => pressed !== null && pointer !== null && Math.abs(pointer - pressed) >= DRAG;

function drawPointer() {
  if (!drawn) return;
  const mark = chart.querySelector("a:hover") ?? chart.querySelector("a:focus");
  let [shape, text] = [null, mark?.getAttribute("aria-label")];
  if (isDragging()) {
    const [start, end] = [Math.min(pressed, pointer), Math.max(pressed, pointer)];
    shape = svg("rect", { class: "brush", x: start, y: 0, width: end - start, height: drawn.bottom });
    text = `${time(timeAt(start))} to ${time(timeAt(end))}`;
  } else if (pointer !== null && !mark) {
    shape = upright("cursor", drawn.x(pointedTime(pointer)));
    text = readout(pointedTime(pointer));
  }
  patch(element("pointer"), [shape]);
  say(element("readout"), text ?? HINT);
}

// In a past view, "the last hour" ends at that time. Picking a time must not move the chart.
function pick(at, how) {
  const range = isSpan(view().since) ? { since: time(drawn.from), until: time(drawn.to) } : {};
  how({ ...range, at: time(at) });
}

function showRange(from, to, how) {
  const wider = Math.max(0, SPAN_MIN_MILLIS - (to - from)) / 2;
  how({ since: time(from - wider), until: time(to + wider) });
}

// About the chosen time, if that is in view.
function zoom(factor) {
  if (!drawn) return;
  const { from, to, chosen } = drawn;
  const half = ((to - from) * factor) / 2;
  if (chosen === null && !view().until) return amend({ since: `${second(Math.max(SPAN_MIN_MILLIS, 2 * half))}s` });
  const middle = chosen !== null && from <= chosen && chosen <= to ? chosen : (from + to) / 2;
  showRange(middle - half, middle + half, amend);
}

function moveTime(direction, byChange) {
  const { from, to, points, chosen } = drawn;
  // The link is ahead of the answers while a key repeats.
  const now = Date.parse(view().at?.match(/^\d{4}-.*/)?.[0]) || (chosen ?? to);
  const times = points.map((point) => point.at);
  const change = direction > 0 ? times.find((at) => second(at) > second(now)) : times.findLast((at) => second(at) < second(now));
  const step = Math.max(1000, (to - from) / KEY_STEPS);
  pick(Math.min(to, Math.max(from, (byChange ? change : null) ?? now + direction * step)), amend);
}

function moveToMark(direction) {
  const marks = [...chart.querySelectorAll("a")].sort((a, b) => a.dataset.at - b.dataset.at);
  const index = marks.indexOf(document.activeElement);
  marks.at(index < 0 ? Math.min(0, direction) : (index + direction) % marks.length)?.focus();
}

export function startChart() {
  const offset = (event) => event.clientX - chart.getBoundingClientRect().left;
  chart.onpointerdown = (event) => {
    if (!drawn || event.button !== 0 || event.target.closest("a")) return;
    pointer = pressed = offset(event);
    chart.setPointerCapture(event.pointerId);
  };
  chart.onpointermove = (event) => {
    pointer = offset(event);
    drawPointer();
  };
  chart.onpointerup = () => {
    if (isDragging()) showRange(timeAt(Math.min(pressed, pointer)), timeAt(Math.max(pressed, pointer)), go);
    else if (pressed !== null) pick(pointedTime(pressed), go);
    pressed = null;
    drawPointer();
  };
  chart.onpointerleave = chart.onpointercancel = () => {
    pointer = pressed = null;
    drawPointer();
  };
  chart.onkeydown = (event) => {
    const act = {
      ArrowLeft: () => moveTime(-1, event.shiftKey),
      ArrowRight: () => moveTime(1, event.shiftKey),
      ArrowUp: () => moveToMark(-1),
      ArrowDown: () => moveToMark(1),
      "+": () => zoom(0.5),
      "=": () => zoom(0.5),
      "-": () => zoom(2),
    }[event.key];
    if (!act || !drawn || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
    drawPointer();
  };
  element("zoom-in").onclick = () => zoom(0.5);
  element("zoom-out").onclick = () => zoom(2);
}
