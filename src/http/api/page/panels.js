// The figures, tables and explanation.

import { hourly, html, link, monthly, qualified, table, time } from "./dom.js";

const ROWS_MAX = 200;

function rest(total, shown) {
  return total > shown ? html("p", { class: "quiet" }, `and ${total - shown} more`) : null;
}

function card(id, title, rows, columns, total = rows.length) {
  if (rows.length === 0) return [];
  const shown = rows.slice(0, ROWS_MAX);
  const parts = [html("h2", {}, title), table(shown, columns), rest(total, shown.length)];
  return [html("section", { id, class: "card" }, parts)];
}

export function alerts(status) {
  return status.warnings.map((warning) => html("p", { class: "alert" }, warning));
}

export function figures(status) {
  const coming = status.groups.reduce((sum, group) => sum + group.coming, 0);
  return [
    ["Nodes", status.node_count, `${status.ready_count} ready`],
    ["On their way", coming, `${status.drains.length} draining`],
    ["Waiting pods", status.waiting_count, ""],
    ["Cost a month", monthly(status.cost), qualified(hourly(status.cost), status.cost_basis)],
  ].map(([title, figure, aside]) =>
    html(
      "div",
      {},
      html("dt", {}, title),
      html("dd", {}, html("b", {}, figure), html("span", { class: "quiet" }, aside)),
    ),
  );
}

export function tables(status) {
  const node = ["Node", (row) => link(`node/${row.node}`, row.node)];
  const waiting = [
    ["Pod", (row) => link(`pod/${row.pod}`, row.pod)],
    ["Since", (row) => time(row.since), "brief"],
    ["Why", (row) => row.text],
  ];
  return [
    ...card("waiting", "Waiting pods", status.waiting, waiting, status.waiting_count),
    ...card("orders", "Machines on their way", status.orders, [
      ["Group", (row) => link(`group/${row.group}`, row.group)],
      ["Machines", (row) => row.machines, "number"],
      ["For pods", (row) => row.pods, "number"],
      ["Plan", (row) => link(`record/${row.claim}`, `#${row.claim}`)],
    ]),
    ...card("backoffs", "Backoffs", status.backoffs, [
      ["Scope", (row) => (row.scope.group ? link(`group/${row.scope.group}`, row.name) : row.name)],
      ["Until", (row) => time(row.until), "brief"],
      ["Why", (row) => `${row.failure.class}: ${row.failure.message}`],
    ]),
    ...card("drains", "Drains", status.drains, [
      node,
      ["Kind", (row) => link(`record/${row.claim}`, row.kind)],
      ["Stage", (row) => row.stage],
    ]),
    ...card("blockers", "Costliest blockers", status.blockers, [
      node,
      ["A month", (row) => qualified(monthly(row.price), row.price_basis), "number"],
      ["Why it stays", (row) => row.text],
    ]),
    ...card("groups", "Groups", status.groups, [
      ["Group", (row) => link(`group/${row.id}`, row.id)],
      ["Target", (row) => row.target, "number"],
      ["Ready", (row) => row.ready, "number"],
      ["Coming", (row) => row.coming, "number"],
      ["Bounds", (row) => `${row.min} to ${row.max}`, "number"],
      ["Each", (row) => qualified(hourly(row.price), row.price_basis), "number"],
      ["Cost", (row) => hourly(row.cost), "number"],
      ["", (row) => row.text ?? ""],
    ]),
  ];
}

export function nodes(status, filter) {
  const found = status.nodes.filter((row) => `${row.node} ${row.group} ${row.text}`.includes(filter));
  const shown = found.slice(0, ROWS_MAX);
  const columns = [
    ["Node", (row) => link(`node/${row.node}`, row.node)],
    ["Group", (row) => (row.group === null ? "" : link(`group/${row.group}`, row.group))],
    ["Pods", (row) => row.pod_count, "number"],
    ["CPU", (row) => `${row.cpu_percent}%`, "number"],
    ["Memory", (row) => `${row.memory_percent}%`, "number"],
    ["State", (row) => row.text],
  ];
  return [html("div", {}, table(shown, columns), rest(found.length, shown.length))];
}

// Keeps each time on one line.
function prose(text) {
  const parts = text.split(/(\d{4}-\d\d-\d\dT[\d:]{8}Z)/);
  return parts.map((part, index) => (index % 2 ? html("span", { class: "brief" }, part) : part));
}

function finding({ kind, text, details, related }) {
  return html(
    "li",
    { class: `finding-${kind}` },
    html("p", {}, prose(text)),
    details.length ? html("ul", {}, details.map((detail) => html("li", {}, prose(detail)))) : null,
    related.length ? html("p", { class: "links" }, related.map((subject) => link(subject))) : null,
  );
}

function step({ seq, at, text }) {
  return html("li", {}, link(`record/${seq}`, time(at).slice(5, 19).replace("T", " ")), html("span", {}, text));
}

export function explanation({ subject, at, findings, story }) {
  return [
    html("h2", {}, subject),
    html("p", { class: "quiet" }, `as of ${time(at)}`),
    html("ol", { id: "findings" }, findings.map(finding)),
    html("ol", { id: "story" }, story.map(step)),
  ];
}

export function notice(title, text) {
  return [html("h2", {}, title), html("p", { class: "quiet" }, text)];
}
