// Builds elements. Strings become text nodes, so nothing from the cluster is ever read as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) if (child !== null) element.append(child);
  return element;
}

export function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// What is shown lives in the fragment, so that a view can be passed on as a link.
export function view() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function query(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value));
}

export function href(changes) {
  return `#${query({ ...view(), ...changes })}`;
}

export function link(subject, text = subject) {
  return html("a", { href: href({ why: subject }) }, text);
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

// Each column is its title, how to fill its cell, and perhaps a class.
export function table(rows, columns) {
  const titles = columns.map(([title, , kind = ""]) => html("th", { class: kind }, title));
  const cells = (row) => columns.map(([, fill, kind = ""]) => html("td", { class: kind }, fill(row)));
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, titles)),
    html("tbody", {}, rows.map((row) => html("tr", {}, cells(row)))),
  );
}
