// The banners, figures and tables.

import { hourly, html, monthly, qualified, table, time } from "./dom.js";
import { href, link } from "./view.js";

const ROWS_MAX = 200;

function rest(total, shown) {
  return total > shown ? html("p", { class: "quiet" }, `and ${total - shown} more`) : null;
}

export function card(id, title, rows, columns, total = rows.length) {
  if (rows.length === 0) return [];
  const shown = rows.slice(0, ROWS_MAX);
  const parts = [html("h2", {}, title), table(shown, columns), rest(total, shown.length)];
  return [html("section", { id, class: "card" }, parts)];
}

// Only a dry run has one.
export function saving({ saving }) {
  if (!saving) return [];
  const parts = [html("h2", {}, saving.text), html("p", { class: "quiet" }, saving.detail)];
  return [html("section", { id: "saving", class: saving.monthly > 0 ? "card saves" : "card" }, parts)];
}

export function alerts(status) {
  return status.warnings.map((warning) => html("p", { class: "alert", "data-key": warning }, warning));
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
  const blocker = [
    node,
    ["A month", (row) => qualified(monthly(row.price), row.price_basis), "number"],
    ["Why it stays", (row) => row.text],
  ];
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
      ["Plan", (row) => link(`record/${row.claim}`, `#${row.claim}`), "brief"],
    ]),
    ...card("backoffs", "Backoffs", status.backoffs, [
      ["Scope", (row) => (row.scope.group ? link(`group/${row.scope.group}`, row.name) : row.name)],
      ["Until", (row) => time(row.until), "brief"],
      ["Why", (row) => `${row.failure.class}: ${row.failure.message}`],
    ]),
    ...card("drains", "Drains", status.drains, [
      node,
      ["Kind", (row) => link(`record/${row.claim}`, row.kind), "brief"],
      ["Stage", (row) => row.stage, "brief"],
    ]),
    ...card("rolls", "Nodes to replace", status.rolls, [
      ["As", (row) => row.kind, "brief"],
      ["Nodes", (row) => row.nodes, "number"],
      ["Under way", (row) => row.under_way, "number"],
      ["Waiting", (row) => row.waiting, "number"],
      ["Blocked", (row) => row.blocked, "number"],
      ["Overdue", (row) => row.overdue, "number"],
    ]),
    ...card("roll-causes", "Not replaced yet", status.rolls.flatMap((roll) => roll.causes), [
      ["Such as", (row) => link(`node/${row.node}`, row.node)],
      ["Nodes", (row) => row.nodes, "number"],
      ["Why", (row) => row.text],
    ]),
    ...card("blockers", "Costliest blockers", status.blockers, blocker),
    ...card("busy-blockers", "Busy, and blocked too", status.busy_blockers, blocker),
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

// Each column also has its name in the link, and the value that it sorts by.
const NODE_COLUMNS = [
  ["Node", (row) => link(`node/${row.node}`, row.node), null, "node", (row) => row.node],
  ["Group", (row) => (row.group === null ? "" : link(`group/${row.group}`, row.group)), "name", "group", (row) => row.group ?? ""],
  ["Price", (row) => hourly(row.price), "number", "price", (row) => row.price ?? -1],
  ["Pods", (row) => row.pod_count, "number", "pods", (row) => row.pod_count],
  ["CPU", (row) => `${row.cpu_percent}%`, "number", "cpu", (row) => row.cpu_percent],
  ["Memory", (row) => `${row.memory_percent}%`, "number", "memory", (row) => row.memory_percent],
  ["State", (row) => row.text, null, "state", (row) => row.text],
];
const alphabet = new Intl.Collator("en", { numeric: true });

// `sort` is a column's name, with a minus before it for the highest first.
export function nodes(status, { filter = "", sort = "node" }) {
  const prices = new Map(status.groups.map((group) => [group.id, group.price]));
  const words = filter.toLowerCase().split(/\s+/);
  const isFound = (row) => words.every((word) => `${row.node} ${row.group ?? ""} ${row.text}`.toLowerCase().includes(word));
  const found = status.nodes.filter(isFound).map((row) => ({ ...row, price: prices.get(row.group) ?? null }));

  const [sign, sorted] = sort.startsWith("-") ? [-1, sort.slice(1)] : [1, sort];
  const [, , , , value] = NODE_COLUMNS.find(([, , , name]) => name === sorted) ?? NODE_COLUMNS[0];
  const compare = (a, b) => (typeof a === "number" ? a - b : alphabet.compare(a, b));
  found.sort((a, b) => sign * compare(value(a), value(b)));
  const heading = ([title, , kind, name]) => {
    const isDescending = name === sorted ? sign > 0 : kind === "number";
    const order = name === sorted ? (sign > 0 ? "ascending" : "descending") : null;
    const next = href({ sort: isDescending ? `-${name}` : name });
    return html("th", { class: kind, "aria-sort": order }, html("a", { href: next, "data-key": name }, title));
  };
  const shown = found.slice(0, ROWS_MAX);
  const none = found.length === 0 && filter ? html("p", { class: "quiet" }, "No node matches the filter.") : null;
  return [table(shown, NODE_COLUMNS, heading), rest(found.length, shown.length), none];
}
