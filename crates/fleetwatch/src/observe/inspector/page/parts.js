// What the views share: addresses, figures, badges, tables, and the controls of a list.

/** @import { InformerName, KeyName, Page } from "./api.js" */
/** @import { Child } from "./dom.js" */
import { h, present } from "./dom.js";

/** @typedef {Record<string, string | number | null | undefined>} Params */
/** @typedef {{ view: string, params: Record<string, string> }} Route */

/** @param {Params} params */
export function query(params) {
  const given = Object.entries(params).filter(([, value]) => value !== null && value !== undefined);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @type {(view: string, params?: Params) => string} */
export const address = (view, params = {}) => `#/${view}${query(params)}`;

/** The same list with other parameters, from its first page. @type {(route: Route, params: Params) => string} */
export const refined = (route, params) => address(route.view, { ...route.params, offset: null, ...params });

/** @type {(href: string, ...children: Child[]) => Element} */
export const link = (href, ...children) => h("a", { href }, ...children);

/** @type {(cluster: string) => string} */
export const clusterName = (cluster) => cluster || "(home)";

/** @type {(cluster: string | null) => string} */
export const inCluster = (cluster) => (cluster ? ` in ${cluster}` : "");

/** @type {(cluster: string) => string} */
const wholeCluster = (cluster) => (cluster ? `Cluster ${cluster}` : "Home cluster");

/** @type {(key: KeyName) => string} */
export const keyName = (key) =>
  key.object ? key.object + inCluster(key.cluster) : wholeCluster(key.cluster);

/** @type {(key: KeyName, text?: string) => Element} */
export const keyLink = (key, text = keyName(key)) =>
  link(
    address("key", { controller: key.controller, cluster: key.cluster || null, object: key.object }),
    text,
  );

/** @type {(informer: InformerName) => string} */
export const informerAddress = ({ cluster, kind, apiVersion, scope }) =>
  address("informer", { cluster: cluster || null, kind, apiVersion, scope });

/** @type {(count: number) => string} */
export const number = (count) => count.toLocaleString("en");

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, count)) / 10));
  return `${Number((count / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.floor(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

const TONES = {
  bad: ["failing", "failed", "refused"],
  warn: ["stale", "slowed", "waiting", "awaited", "starting"],
  good: ["healthy", "synced", "changed", "leader", "at rest"],
  busy: ["running", "queued", "loading", "connecting", "working"],
};

/** @type {(state: string) => string} */
export const tone = (state) =>
  Object.entries(TONES).find(([, states]) => states.includes(state))?.[0] ?? "calm";

/** @type {(state: string) => Element} */
export const badge = (state) => h(`span.badge.${tone(state)}`, {}, state);

/** @type {(...children: Child[]) => Element} */
export const muted = (...children) => h("span.muted", {}, ...children);

/** @type {(seconds: number | null) => Child} */
export const staleness = (seconds) => (seconds === null ? muted("–") : duration(seconds));

/** @type {(error: string | null | undefined) => Child} */
export const problem = (error) => error && h("div.problem", {}, error);

/** A kind that is not served is often optional, and so no alarm. @type {(error: string | null | undefined, isMild: boolean) => Child} */
export const remark = (error, isMild) =>
  isMild ? error && h("div.problem.quiet", {}, error) : problem(error);

/** @type {(title: string, ...detail: Child[]) => Element} */
export const empty = (title, ...detail) =>
  h("div.card.empty", {}, h("strong", {}, title), h("p", {}, ...detail));

/** @type {(title: string, ...summary: Child[]) => Element} */
export const heading = (title, ...summary) =>
  h("div.heading", {}, h("h1", {}, title), h("p", {}, ...summary));

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => unknown} identify What tells a row from the others, from one refresh to the next.
 * @param {[title: string, cell: (item: Item) => Child | Child[], style?: "figure" | "wide"][]} columns
 */
export function table(items, identify, columns) {
  const titles = columns.map(([title, , style = ""]) => h(`th.${style}`, { scope: "col" }, title));
  const rows = items.map((item) =>
    h(
      "tr",
      { "data-key": JSON.stringify(identify(item)) },
      columns.map(([title, cell, style = ""]) => h(`td.${style}`, { "data-title": title }, cell(item))),
    ),
  );
  return h("div.card", {}, h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows)));
}

/**
 * The frame of a list, which stays when its search is refused.
 * @param {Route} route
 * @param {string} hint
 * @param {Child[]} controls
 * @param {Child} content
 */
export function searchable(route, hint, controls, content) {
  const search = h("input", {
    type: "search",
    value: route.params.q ?? "",
    placeholder: hint,
    "aria-label": hint,
    spellcheck: "false",
  });
  return h("section", { "data-key": "listing" }, h("div.controls", {}, search, controls), content);
}

/**
 * A chip for each filter in the address, which removes it.
 * @param {Route} route
 */
function filters(route) {
  const { controller, cluster, kind, object, objectCluster } = route.params;
  /** @type {(text: string, removed: Params) => Element} */
  const chip = (text, removed) =>
    h("a.chip.scope", { href: refined(route, removed), title: "Remove this filter" }, `${text} ×`);
  const anyObject = { kind: null, object: null, objectCluster: null };
  return present([
    controller !== undefined && chip(`controller: ${controller}`, { controller: null }),
    cluster !== undefined && chip(`cluster: ${clusterName(cluster)}`, { cluster: null }),
    object !== undefined && chip(`${kind} ${object}${inCluster(objectCluster ?? null)}`, anyObject),
  ]);
}

/**
 * A list with its search box, filters and pages, all of which live in the address.
 * @template Item
 * @param {Route} route
 * @param {Page<Item>} page
 * @param {{ hint: string, none: Element, show: (items: Item[]) => Element }} how
 */
export function listing(route, page, { hint, none, show }) {
  const { q = "", state } = route.params;
  const all = page.states.reduce((sum, { count }) => sum + count, 0);
  /** @type {(wanted: string | undefined, count: number) => Element} */
  const chip = (wanted, count) =>
    h(
      "a.chip",
      {
        "data-key": `state ${wanted}`,
        href: refined(route, { state: wanted }),
        "aria-current": wanted === state,
      },
      wanted ?? "all",
      h(`span.count.${tone(wanted ?? "")}`, {}, number(count)),
    );
  const chips = page.states
    .filter((it) => it.count || it.state === state)
    .map((it) => chip(it.state, it.count));
  // These views are of one thing, which their other parameters name.
  const isDetail = ["key", "informer"].includes(route.view);
  const scopes = isDetail ? [] : filters(route);
  const reset = isDetail ? refined(route, { q: null, state: null }) : address(route.view);
  const isNarrowed = q || state || scopes.length || page.offset;
  const nothing = isNarrowed
    ? empty("Nothing matches", link(reset, "Clear the search and the filters"))
    : none;
  const controls = [...scopes, chip(undefined, all), ...chips, pager(route, page)];
  return searchable(route, hint, controls, page.items.length ? show(page.items) : nothing);
}

/**
 * @param {Route} route
 * @param {Page<unknown>} page
 */
function pager(route, { total, offset, limit, items }) {
  if (!items.length || items.length === total) return null;
  /** @type {(text: string, to: number, possible: boolean) => Element} */
  const step = (text, to, possible) =>
    h("a.chip", { "data-key": text, href: possible && refined(route, { offset: to || null }) }, text);
  return h(
    "div.pager",
    {},
    muted(`${number(offset + 1)}–${number(offset + items.length)} of ${number(total)}`),
    step("Previous", Math.max(0, offset - limit), offset > 0),
    step("Next", offset + limit, offset + limit < total),
  );
}
