// Shows the view that the address names, and keeps it current.

/** @import { Overview } from "./api.js" */
/** @import { Route } from "./parts.js" */
/** @import { Ask } from "./views.js" */
import { h, present, update } from "./dom.js";
import { drawEdges } from "./graph.js";
import { address, empty, link, number, query, refined, searchable } from "./parts.js";
import { sum, VIEWS } from "./views.js";

const REFRESH_MILLIS = 2000;
const TYPING_PAUSE_MILLIS = 150;
/** The page says so when an answer takes this long, and goes on waiting. */
const SLOW_MILLIS = 3000;
const PATIENCE_MILLIS = 25000;

/** The server understood the request, and says why it has no answer. */
class Refusal extends Error {}

/** @type {(id: string) => HTMLElement} */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

let isLive = true;
let latest = new AbortController();
let timer = 0;
/** The address of what is on the screen. @type {Route | undefined} */
let shown;
/** How far each entry of the browser's history was scrolled when it was left. @type {Map<number, number>} */
const positions = new Map();
let entry = 0;
/** Where to scroll once the view is there. @type {number | undefined} */
let position;

/** @returns {Route} */
function currentRoute() {
  const [, view = "", search = ""] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { view, params: Object.fromEntries(new URLSearchParams(search)) };
}

/**
 * @param {Route} route
 * @param {Overview} [overview]
 */
function showTabs(route, overview) {
  /** @type {Record<string, number | undefined>} */
  const trouble = {
    keys: overview && sum(overview.controllers, "failing"),
    members: overview && overview.members.troubled + overview.members.providerErrors.length,
    informers: overview?.informers.troubled,
  };
  const current = { key: "keys", informer: "informers" }[route.view] ?? route.view;
  const tabs = [...VIEWS].flatMap(([view, { title }]) => {
    const count = trouble[view] ? h("span.badge.bad", {}, number(trouble[view])) : null;
    return title && (view !== "webhooks" || overview?.hasWebhooks)
      ? [h("a", { href: address(view), "aria-current": view === current && "page" }, title, count)]
      : [];
  });
  update(part("tabs"), tabs);
}

/**
 * @param {Route} route
 * @param {Ask} ask
 */
async function render(route, ask) {
  /** @type {Overview} */
  const overview = await (await ask("overview")).json();
  showTabs(route, overview);
  document.title = `${overview.name} · fleetwatch inspector`;
  const view = VIEWS.get(route.view);
  if (!view) throw new Refusal(`there is no view named "${route.view}"`);
  return view.show(route, ask, overview);
}

/**
 * Whether two addresses differ at most in their search.
 * @param {Route} one
 * @param {Route | undefined} other
 */
function isSameList(one, other) {
  const anySearch = { q: null };
  return other !== undefined && refined(one, anySearch) === refined(other, anySearch);
}

function showLiveness() {
  part("live").setAttribute("aria-pressed", String(isLive));
  part("live").textContent = !isLive ? "Paused" : part("offline").hidden ? "Live" : "Offline";
}

/**
 * @param {Route} route
 * @param {string} [why] Absent once the process answers.
 */
function showOutage(route, why) {
  part("offline").hidden = !why;
  showLiveness();
  if (!why) return;
  // What was true a moment ago is worth keeping, but not under the address of another view.
  if (!isSameList(route, shown)) {
    update(part("view"), []);
    shown = undefined;
  }
  const kept =
    shown?.params.q === route.params.q
      ? " This is its last answer."
      : " This is its last answer, from before your search.";
  part("offline").textContent = `The process does not answer (${why}).${shown ? kept : ""}`;
}

/**
 * @param {Route} route
 * @param {Refusal} refusal
 */
function refused(route, { message }) {
  const says = empty("Nothing to show", `The inspector says: ${message}. `, link("#/", "Go to the overview"));
  return [route.params.q ? searchable(route, "Search", [], says) : says];
}

async function refresh() {
  cancel();
  const [route, { signal }] = [currentRoute(), latest];
  /** @type {Ask} */
  const ask = async (endpoint, params = {}) => {
    const ending = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MILLIS)]);
    const response = await fetch(`api/${endpoint}${query(params)}`, { signal: ending });
    if (response.ok) return response;
    throw new (response.status < 500 ? Refusal : Error)((await response.json()).error);
  };
  timer = setTimeout(() => showOutage(route, `nothing for ${SLOW_MILLIS / 1000} s`), SLOW_MILLIS);
  const outcome = await render(route, ask).catch((/** @type {Error} */ error) =>
    error instanceof Refusal ? refused(route, error) : error,
  );
  if (signal.aborted) return;
  clearTimeout(timer);
  showOutage(route, outcome instanceof Error ? outcome.message : undefined);
  if (!(outcome instanceof Error)) {
    const wasTyping = document.activeElement instanceof HTMLInputElement;
    update(part("view"), [h("div", { "data-key": route.view }, present(outcome))]);
    // The box is another element after a refusal, if the view has it deeper down.
    if (wasTyping) focusSearch();
    drawEdges();
    if (position !== undefined) scrollTo(0, position);
    [shown, position] = [route, undefined];
  }
  if (isLive && !document.hidden) timer = setTimeout(refresh, REFRESH_MILLIS);
}

function focusSearch() {
  const box = document.querySelector("input");
  if (!box || box === document.activeElement) return;
  box.focus();
  box.setSelectionRange(box.value.length, box.value.length);
}

/** Numbers the present entry of the browser's history, unless it has been here before. */
function enter() {
  entry = history.state ?? Math.random();
  history.replaceState(entry, "");
}

function cancel() {
  clearTimeout(timer);
  latest.abort();
  latest = new AbortController();
}

/** @param {string | null} theme Null follows the system. */
function setTheme(theme) {
  document.documentElement.style.colorScheme = theme ?? "";
}

addEventListener("hashchange", () => {
  // A search box keeps its text while it has the focus.
  if (document.activeElement instanceof HTMLInputElement) document.activeElement.blur();
  if (position === undefined) positions.set(entry, scrollY);
  enter();
  position = positions.get(entry) ?? 0;
  refresh();
});
document.addEventListener("visibilitychange", () => isLive && !document.hidden && refresh());
addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  history.replaceState(entry, "", refined(currentRoute(), { q: target.value || null }));
  cancel();
  timer = setTimeout(refresh, TYPING_PAUSE_MILLIS);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  focusSearch();
});
part("live").addEventListener("click", () => {
  isLive = !isLive;
  showLiveness();
  if (isLive) refresh();
  else cancel();
});
part("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = system === "dark" ? "light" : "dark";
  if (localStorage.getItem("theme") === other) localStorage.removeItem("theme");
  else localStorage.setItem("theme", other);
  setTheme(localStorage.getItem("theme"));
});

addEventListener("resize", drawEdges);

// The browser would scroll before the view has been fetched.
history.scrollRestoration = "manual";
enter();
showTabs(currentRoute());
refresh();
setTheme(localStorage.getItem("theme"));
