// Follows the lab, and moves within a page without reloading it.
// It polls, since a stream would take one of the six connections that a browser allows all tabs together.

import { morph } from "./morph.js";

const EVERY = 1000;
const PATIENCE = 10000;
const shell = () => document.getElementById("shell");
let latest = 0;
let moving = false;

function reveal() {
  for (const row of document.querySelectorAll(".scrolls [aria-current]")) {
    const pane = row.closest(".scrolls");
    const [inner, outer] = [row.getBoundingClientRect(), pane.getBoundingClientRect()];
    if (inner.top < outer.top || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - outer.height / 3;
  }
}

async function load(address, { asked = false } = {}) {
  const mine = ++latest;
  const response = await fetch(address, { headers: { "X-Whole": "1" } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (mine !== latest) return;
  const fresh = page.getElementById("shell");
  if (!fresh) return location.assign(response.url);
  document.title = page.title;
  if (asked) shell().querySelector("[data-shown]")?.removeAttribute("data-shown");
  morph(shell(), fresh);
  document.dispatchEvent(new Event("refreshed"));
}

export const refresh = () => load(shell().dataset.refresh || location.href);

export async function go(address, { push = true } = {}) {
  moving = true;
  shell().setAttribute("aria-busy", "true");
  try {
    if (push) history.pushState(null, "", address);
    await load(address, { asked: true });
    reveal();
  } catch {
    showConnection(false);
  } finally {
    moving = false;
    shell().removeAttribute("aria-busy");
  }
}

function showConnection(connected) {
  document.getElementById("offline").hidden = connected;
}

async function follow() {
  const started = performance.now();
  try {
    if (!moving) {
      const response = await fetch("/pulse", { signal: AbortSignal.timeout(PATIENCE) });
      if (response.status === 401) return location.reload();
      if (!response.ok) throw new Error(response.statusText);
      const missed = !document.getElementById("offline").hidden;
      const { version } = await response.json();
      showConnection(true);
      if (!moving && (missed || version !== shell().dataset.version)) await refresh();
    }
  } catch {
    showConnection(false);
  }
  // A page that is slow to make is asked for less often, so that watching does not slow the run.
  const rest = Math.min(3 * (performance.now() - started), PATIENCE);
  setTimeout(follow, Math.max(document.hidden ? 5 * EVERY : EVERY, rest));
}

if (shell()) {
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-soft], [data-soft] a:not([data-hard])");
    if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.button) return;
    event.preventDefault();
    go(link.getAttribute("href"));
  });
  addEventListener("popstate", () => go(location.href, { push: false }));
  reveal();
  setTimeout(follow, shell().dataset.version ? EVERY : 0);
}
