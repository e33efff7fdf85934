// Builds elements, and brings the page in line with them. Strings become text nodes, so nothing
// from the cluster is ever read as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value !== null) element.setAttribute(name, value);
  for (const child of children.flat()) if (child !== null) element.append(child);
  return element;
}

export function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export const element = (id) => document.getElementById(id);

// Makes the children of `parent` like `wanted`, and keeps the nodes that are already there, with
// their focus and selection. Siblings are told apart by `id` or `data-key`, and else by their
// order. Listeners are not copied, so put them on an ancestor that stays.
export function patch(parent, wanted) {
  const old = new Map(keyed([...parent.childNodes]));
  const nodes = keyed(wanted.filter((node) => node !== null)).map(([key, node]) => {
    const kept = old.get(key);
    old.delete(key);
    return kept ? update(kept, node) : node;
  });
  old.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    // Moving a node would drop its focus and selection, so the others move around it.
    if (node === next || (node.parentNode === parent && isInUse(node))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function keyed(nodes) {
  const counts = new Map();
  return nodes.map((node) => {
    const key = `${node.nodeName} ${node.id || node.dataset?.key || ""}`;
    counts.set(key, (counts.get(key) ?? 0) + 1);
    return [`${key} ${counts.get(key)}`, node];
  });
}

function isInUse(node) {
  return node.contains(document.activeElement) || node.contains(getSelection().anchorNode);
}

function update(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return node;
  }
  // Whether a list is unfolded is the reader's choice.
  const isOurs = (name) => name !== "open";
  for (const name of node.getAttributeNames().filter(isOurs)) if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes) {
    if (isOurs(name) && node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patch(node, [...model.childNodes]);
  return node;
}

export function say(node, text) {
  patch(node, [document.createTextNode(text)]);
}

export function time(millis) {
  const date = new Date(millis);
  return Number.isNaN(date.getTime()) ? "never" : `${date.toISOString().slice(0, 19)}Z`;
}

// Prices come as millionths an hour.
export function hourly(price) {
  return price === null ? "" : `$${(price / 1e6).toFixed(3)}/h`;
}

export function monthly(price) {
  return `$${Math.round((price * 730) / 1e6).toLocaleString("en")}`;
}

// Says what a figure rests on, unless the cloud or the user gave it.
export function qualified(figure, basis) {
  return figure + ({ list: " (list price)", guess: " (a guess)" }[basis] ?? "");
}

// Each column is its title, how to fill its cell, and perhaps a class. A row is known by the text
// of its first cell. `heading` makes a column's `th`.
export function table(rows, columns, heading = ([title, , kind]) => html("th", { class: kind ?? null }, title)) {
  const line = (row) => {
    const cells = columns.map(([title, fill, kind]) => html("td", { class: kind ?? null, "data-title": title }, fill(row)));
    return html("tr", { "data-key": cells[0].textContent }, cells);
  };
  return html("table", {}, html("thead", {}, html("tr", {}, columns.map(heading))), html("tbody", {}, rows.map(line)));
}
