// What is shown lives in the fragment, so that a view can be passed on as a link:
// `at`, `since` and `until` are moments, `why` or `marks` is explained, `filter` and `sort`
// arrange the nodes, and `by` and `billed` choose the bill.

import { html } from "./dom.js";

export function view() {
  const values = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  // The plus of a zone such as +01:00 reads as a space unless it was escaped.
  for (const name of ["at", "since", "until"]) values[name] &&= values[name].replace(/(:\d\d) (\d\d(:?\d\d)?)$/, "$1+$2");
  return values;
}

export function query(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value));
}

export function href(changes) {
  return `#${query({ ...view(), ...changes })}`;
}

export function go(changes) {
  location.hash = href(changes);
}

// For typing and for keys that repeat, which should not fill the browser's history.
export function amend(changes) {
  location.replace(href(changes));
}

export function link(subject, text = subject) {
  return html("a", { href: href({ why: subject, marks: null }), "data-key": subject }, text);
}

// Whether a moment is written as a time ago, such as 1h.
export function isSpan(moment) {
  return /^\d[\d.a-z]*[a-z]$/.test(moment ?? "");
}
