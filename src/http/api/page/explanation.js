// The pane that explains one subject, or lists the marks that were merged into one.

import { Feed } from "./api.js";
import { element, html, patch, time } from "./dom.js";
import { go, href, link, view } from "./view.js";

// A longer list starts folded.
const UNFOLDED_MAX = 6;
const INVITATION = "Search, or pick a pod, a node, a group or a mark on the timeline, to see its explanation.";

// An explanation searches the journal, so it is renewed less often than the figures.
const why = new Feed("why", ({ why, at, marks }) => (why && !marks ? { subject: why, at } : null), {
  restMillis: 2000,
  restFactor: 20,
});
const members = new Feed("timeline", ({ marks }) => {
  const [kind, since, until] = marks?.split(",") ?? [];
  return kind ? { kind, since, until } : null;
});
const near = new Feed("search", ({ why: text }) => (why.error?.isOurs ? { text } : null), { restMillis: 15000 });
export const feeds = [why, members, near];

const pane = element("explanation");
let explained;
let opener = null;

// Keeps each time on one line.
function prose(text) {
  const parts = text.split(/(\d{4}-\d\d-\d\dT[\d:]{8}Z)/);
  return parts.map((part, index) => (index % 2 ? html("span", { class: "brief" }, part) : part));
}

function links(subjects) {
  return subjects.length ? html("p", { class: "links" }, subjects.map((subject) => link(subject))) : null;
}

function list({ title, subjects }) {
  const attributes = { "data-key": title, open: subjects.length <= UNFOLDED_MAX ? "" : null };
  return html("details", attributes, html("summary", {}, `${title} (${subjects.length})`), links(subjects));
}

function finding({ kind, text, details, related, lists = [] }) {
  const listed = new Set(lists.flatMap((each) => each.subjects));
  // A list that has them all as links stands in for details that only name the first few.
  const isRepeated = details.length > 0 && listed.has(`pod/${details[0]}`);
  return html(
    "li",
    { class: `finding-${kind}`, "data-key": kind },
    html("p", {}, prose(text)),
    details.length && !isRepeated ? html("ul", {}, details.map((detail) => html("li", {}, prose(detail)))) : null,
    links(related.filter((subject) => !listed.has(subject))),
    lists.map(list),
  );
}

function story(steps) {
  const step = ({ seq, at, text }) =>
    html("li", { "data-key": seq }, link(`record/${seq}`, time(at).slice(5, 19).replace("T", " ")), html("span", {}, text));
  return html("ol", { id: "story" }, steps.map(step));
}

const quiet = (...parts) => html("p", { class: "quiet" }, parts);

// Its title, and the rest.
function content(asked) {
  const feed = asked.marks ? members : why;
  const title = asked.marks ? "Marks" : asked.why;
  if (!title) return ["Why?", quiet(INVITATION)];
  if (feed.error?.isOurs) {
    const now = asked.at ? html("a", { href: href({ at: null }) }, "Ask as of now") : null;
    const matches = near.isCurrent ? near.data.matches.map((match) => match.subject) : [];
    return [title, quiet(...prose(feed.error.message)), now && quiet(now), links(matches)];
  }
  const trouble = feed.error && html("p", { class: "alert" }, `Not up to date: ${feed.error.message}. Trying again.`);
  if (!feed.isCurrent) return [title, trouble ?? quiet("Searching the journal…")];
  if (asked.marks) return [`${feed.data.marks.length} marks`, trouble, story(feed.data.marks)];
  const { subject, at, findings } = feed.data;
  const body = [html("ol", { id: "findings" }, findings.map(finding)), story(feed.data.story)];
  return [subject, trouble, html("div", { "data-key": subject }, quiet(`as of ${time(at)}`), body)];
}

export function showExplanation() {
  const asked = view();
  const subject = asked.marks ?? asked.why ?? null;
  const [title, ...rest] = content(asked);
  const close = subject && html("a", { id: "close", href: href({ why: null, marks: null }), "aria-label": "Close" }, "✕");
  patch(pane, [html("div", { id: "explained" }, html("h2", {}, title), close), ...rest]);
  document.body.classList.toggle("explaining", subject !== null);
  if (subject === explained) return;

  pane.scrollTop = 0;
  // The keyboard follows the question, and goes back to where it was asked.
  if (subject === null) {
    opener?.focus({ preventScroll: true });
  } else if (explained !== undefined) {
    if (!pane.contains(document.activeElement) && document.activeElement !== document.body) opener = document.activeElement;
    pane.focus({ preventScroll: true });
  }
  explained = subject;
}

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && explained) go({ why: null, marks: null });
});
