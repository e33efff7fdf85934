// The search box: matches as you type, chosen by pointer or by the arrow keys.

import { get } from "./api.js";
import { element, html, patch, time } from "./dom.js";
import { go, href } from "./view.js";

const TYPING_MILLIS = 120;

const [box, list] = [element("subject"), element("matches")];
let found = null;
let chosen = -1;
let request = null;
let timer = null;

function option({ subject, gone, waiting }, index) {
  const state = gone ? `gone ${time(gone).slice(5, 16).replace("T", " ")}` : waiting ? "waiting" : "";
  return html(
    "a",
    { id: `match-${index}`, role: "option", "aria-selected": index === chosen, tabindex: -1, href: href({ why: subject, marks: null }) },
    html("span", {}, subject),
    html("span", { class: "quiet" }, state),
  );
}

function note({ matches, count, error }) {
  if (error) return `The search failed: ${error.message}.`;
  if (count === 0) return "Nothing in the journal has such a name.";
  return count > matches.length ? `and ${count - matches.length} more: keep typing` : null;
}

function show() {
  list.hidden = found === null;
  box.setAttribute("aria-expanded", found !== null);
  box.setAttribute("aria-activedescendant", chosen < 0 ? "" : `match-${chosen}`);
  const text = found && note(found);
  patch(list, [...(found?.matches.map(option) ?? []), text ? html("p", { class: "quiet" }, text) : null]);
  element(`match-${chosen}`)?.scrollIntoView({ block: "nearest" });
}

function cancel() {
  clearTimeout(timer);
  request?.abort();
  chosen = -1;
}

function close() {
  cancel();
  found = null;
  show();
}

async function search() {
  const text = box.value.trim();
  if (!text) return close();
  const { signal } = (request = new AbortController());
  const answer = await get("search", { text }, { signal }).catch((error) => ({ matches: [], error }));
  if (signal.aborted) return;
  [found, chosen] = [{ ...answer, text }, -1];
  show();
}

export function startSearch() {
  box.oninput = box.onclick = () => {
    cancel();
    timer = setTimeout(search, TYPING_MILLIS);
  };
  box.onblur = close;
  box.onkeydown = (event) => {
    const [step, count] = [{ ArrowDown: 1, ArrowUp: -1 }[event.key], found?.matches.length];
    if (event.key === "Escape" && found) {
      event.stopPropagation();
      close();
    } else if (step && count) {
      event.preventDefault();
      chosen = (Math.max(chosen, step < 0 ? 0 : -1) + step + count) % count;
      show();
    } else if (step) {
      search();
    }
  };
  // The box keeps the focus, or the list would close before the click.
  list.onmousedown = (event) => event.preventDefault();
  list.onclick = () => setTimeout(close);
  element("ask").onsubmit = (event) => {
    event.preventDefault();
    const text = box.value.trim();
    const best = found?.text === text ? found.matches[Math.max(0, chosen)] : null;
    go({ why: best?.subject ?? text, marks: null });
    close();
  };
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, select")) return;
    event.preventDefault();
    box.focus();
    box.select();
  });
}
