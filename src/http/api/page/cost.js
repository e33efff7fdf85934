// The bill: who it was for, and why it was not less.

import { Feed } from "./api.js";
import { html, patch, qualified, table, time } from "./dom.js";
import { go } from "./view.js";

const ROWS_MAX = 20;
// A bill reads every record of its time, so a larger cluster's is added up only when asked for.
const UNASKED_NODES_MAX = 200;
const MONTH_MILLIS = 730 * 3600 * 1000;
const LABEL = "label:";

const SPLITS = { namespace: "By namespace", workload: "By workload", group: "By group" };
const RANGES = { "7d": "Last week", "24h": "Last day", "1h": "Last hour" };
const RANGE_HOURS = { "7d": 168, "24h": 24, "1h": 1 };

function select(id, title, options) {
  const choices = Object.entries(options).map(([value, text]) => html("option", { value }, text));
  return html("select", { id, "aria-label": title }, choices);
}

function figures(bill) {
  const money = (cost) => `$${cost.toFixed(bill.total < 1 ? 4 : 2)}`;
  const monthly = (cost) => `$${Math.round((cost * MONTH_MILLIS) / Math.max(bill.to - bill.from, 1)).toLocaleString("en")}`;
  const amounts = [
    ["Cost", (row) => money(row.cost), "number"],
    ["Share", (row) => `${(bill.total > 0 ? (100 * row.cost) / bill.total : 0).toFixed(1)}%`, "number"],
    ["A month", (row) => monthly(row.cost), "number"],
  ];
  // The idle row is the last, and stays in sight.
  const used = bill.rows.slice(0, -1);
  const rest = used.splice(ROWS_MAX);
  const more = { name: `(${rest.length} more)`, cost: rest.reduce((sum, row) => sum + row.cost, 0) };
  const rows = [...used, ...(rest.length > 0 ? [more] : []), bill.rows.at(-1)];
  const changes = (row) => row.changes.map((change) => html("p", {}, `${change.text} Up to ${monthly(change.cost)}.`));
  const floor = { cause: "floor", cost: bill.floor, changes: [] };
  const total = qualified(money(bill.total), bill.cost_basis);
  return [
    html("p", { class: "quiet" }, `${total} from ${time(bill.from)} to ${time(bill.to)}, split by requests.`),
    html("div", { id: "cost-rows" }, table(rows, [[bill.by[0].toUpperCase() + bill.by.slice(1), (row) => row.name], ...amounts])),
    html(
      "div",
      { id: "cost-gap" },
      table([floor, ...bill.gap], [
        ["Part", (row) => row.cause],
        ...amounts.slice(1),
        ["What would recover it", (row) => (row === floor ? "Nothing: the cost if pods and machines could be split at will." : changes(row))],
      ]),
    ),
  ];
}

// Fills `section`, and returns the feed to renew and the function that shows its answer. The view's
// `by` and `billed` say how the bill is split, and how far back it goes.
export function mountCost(section) {
  let isSmall = false;
  const split = (view) => view.by ?? (isSmall ? "namespace" : null);
  let shownAt = null;
  function ask(view) {
    const since = view.billed ?? "24h";
    if (!view.at) return split(view) && { by: split(view), since };
    // The daemon would count a span back from now.
    const from = new Date(Math.max(shownAt - (RANGE_HOURS[since] ?? 24) * 3600 * 1000, 0));
    return shownAt && split(view) && { by: split(view), since: from.toISOString(), until: view.at };
  }
  const feed = new Feed("cost", ask, { restMillis: 30000, restFactor: 50 });

  const by = select("cost-by", "Split the bill", SPLITS);
  const range = select("cost-range", "The bill's time", RANGES);
  const label = html("input", { id: "cost-label", "aria-label": "Split by this label", placeholder: "or by a label's key" });
  const form = html("form", {}, label);
  const body = html("div", {});
  by.onchange = () => go({ by: by.value });
  range.onchange = () => go({ billed: range.value });
  form.onsubmit = (event) => {
    event.preventDefault();
    go({ by: label.value.trim() && LABEL + label.value.trim() });
  };
  section.append(html("div", { class: "heading" }, html("h2", {}, "Cost"), by, form, range), body);

  function show(status, view) {
    shownAt = status.at;
    isSmall = status.node_count <= UNASKED_NODES_MAX;
    const chosen = split(view) ?? "";
    by.value = chosen;
    range.value = view.billed ?? "24h";
    if (document.activeElement !== label) label.value = chosen.startsWith(LABEL) ? chosen.slice(LABEL.length) : "";
    const notice = feed.error?.message ?? (!chosen ? "Choose how to split the bill." : feed.isCurrent ? null : "Adding up…");
    patch(body, notice ? [html("p", { class: "quiet" }, notice)] : figures(feed.data));
  }
  return { feed, show };
}
