// The views. Each asks the API for what its address names, and returns what to show.

/** @import * as Api from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Params, Route } from "./parts.js" */
import { h } from "./dom.js";
import { graph } from "./graph.js";
import { informer, informers } from "./informers.js";
import {
  address,
  badge,
  bytes,
  clusterName,
  counted,
  duration,
  empty,
  heading,
  inCluster,
  keyLink,
  keyName,
  link,
  listing,
  muted,
  number,
  problem,
  remark,
  staleness,
  table,
} from "./parts.js";
import { runList } from "./runs.js";
import { webhooks } from "./webhooks.js";

/** @typedef {(endpoint: string, params?: Params) => Promise<Response>} Ask */
/** @typedef {(route: Route, ask: Ask, overview: Api.Overview) => Promise<Child[]>} View */

const noRuns = () => empty("No runs yet", "A run appears here as soon as it ends.");

/** @type {(queues: Api.Queue[], figure: "keys" | "queued" | "running" | "failing") => number} */
export const sum = (queues, figure) => queues.reduce((total, queue) => total + queue[figure], 0);

/** What holds back a controller's first run. @param {Api.Queue["waits"][number]} wait */
function waiting({ source, cluster, error, absent }) {
  const text = `Waits for ${source}${inCluster(cluster)}${error ? `: ${error}` : ""}`;
  return absent ? remark(text, true) : h("div.problem.mild", {}, text);
}

/**
 * @param {Api.Queue[]} queues
 * @param {boolean} isStandby
 */
function queueTable(queues, isStandby) {
  /** @type {(state: "queued" | "failing" | "slowed") => (queue: Api.Queue) => Child} */
  const keysThatAre = (state) => (queue) =>
    queue[state]
      ? h(`a.${state}`, { href: address("keys", { controller: queue.name, state }) }, number(queue[state]))
      : muted("0");
  /** @param {Api.Queue} queue */
  const controller = ({ name, kind, waits, waitsTotal }) => [
    link(address("keys", { controller: name }), name),
    muted(` per ${kind ?? "cluster"}`),
    ...waits.map(waiting),
    waitsTotal > waits.length && h("div.muted", {}, `and ${number(waitsTotal - waits.length)} more`),
  ];
  return table(queues, (it) => it.name, [
    ["Controller", controller, "wide"],
    ["State", (it) => badge(isStandby && it.state === "at rest" ? "standby" : it.state)],
    ["Keys", (it) => number(it.keys), "figure"],
    ["Queued", keysThatAre("queued"), "figure"],
    ["Running", (it) => [number(it.running), muted(` / ${it.workers}`)], "figure"],
    ["Failing", keysThatAre("failing"), "figure"],
    ["Slowed", keysThatAre("slowed"), "figure"],
    ["Dependencies", (it) => number(it.dependencies), "figure"],
    ["Runs", (it) => link(address("runs", { controller: it.name }), number(it.runs)), "figure"],
  ]);
}

/** @param {Api.Overview} overview */
function role({ replica, members }) {
  if (!replica) return null;
  const duties = {
    leader: `This replica holds the Lease ${replica.lease}.`,
    standby: `This replica runs no key until it holds the Lease ${replica.lease}.`,
    shard: `The home cluster's keys are for the holder of the Lease ${replica.lease}.`,
  };
  const share = ` This shard has ${number(members.total - members.elsewhere)} of ${counted(members.total, "member")}.`;
  return h("p.role", {}, badge(replica.role), " ", duties[replica.role], replica.sharded && share);
}

/** Whether the controllers have started, and what they are doing. @param {Api.Queue[]} queues */
function progress(queues) {
  const sentences = {
    starting: "Not started yet:",
    failing: "Started, with failing keys in",
    working: "Started, and working in",
  };
  for (const [state, sentence] of Object.entries(sentences)) {
    const names = queues.filter((it) => it.state === state).map((it) => it.name);
    if (names.length) return h("p.role", {}, badge(state), ` ${sentence} ${names.join(", ")}.`);
  }
  return h("p.role", {}, badge("at rest"), " Started, and at rest: no key is queued, running or failing.");
}

/** @type {View} */
async function home(_, ask, overview) {
  const { name, namespace, version, uptimeSeconds, controllers, members, informers } = overview;
  /** @type {Api.Page<Api.Run>} */
  const runs = await (await ask("runs", { limit: 8 })).json();
  /** @type {(view: string, title: string, figure: number, trouble: string | 0, note: string) => Element} */
  const tile = (view, title, figure, trouble, note) =>
    h(
      "a.card.tile",
      { href: address(view), "data-key": title },
      muted(title),
      h("b", {}, number(figure)),
      trouble ? h("span.failing", {}, trouble) : muted(note),
    );
  const [failing, queued] = [sum(controllers, "failing"), sum(controllers, "queued")];
  const isStandby = overview.replica?.role === "standby";
  /** @type {(count: number) => string | 0} */
  const troubled = (count) => count && `${number(count)} failing or stale`;
  return [
    heading(
      name,
      `Namespace ${namespace} · up for ${duration(Math.max(1, uptimeSeconds))} · fleetwatch ${version}`,
    ),
    role(overview),
    !isStandby && progress(controllers),
    h(
      "div.tiles",
      {},
      tile(
        "keys",
        "Keys",
        sum(controllers, "keys"),
        failing && `${number(failing)} failing`,
        `${number(queued)} queued`,
      ),
      tile(
        "members",
        "Members",
        members.total,
        troubled(members.troubled),
        members.total ? "none failing" : "home cluster only",
      ),
      tile("informers", "Informers", informers.total, troubled(informers.troubled), "none failing"),
      tile("informers", "Cached objects", informers.objects, 0, bytes(informers.bytes)),
    ),
    ...members.providerErrors.map(problem),
    h("h2", {}, "Queues"),
    controllers.length
      ? queueTable(controllers, isStandby)
      : empty("No controllers", "This manager runs only tasks."),
    h("h2", {}, "Latest runs", link(address("runs"), "See all")),
    runs.items.length ? runList(runs.items, { withKeys: true }) : noRuns(),
  ];
}

/** @type {(key: Api.Key) => Child} */
const nextRun = ({ dueSeconds }) => dueSeconds !== null && `runs again in ${duration(dueSeconds)}`;

/** @type {View} */
async function keys(route, ask, overview) {
  /** @type {Api.Page<Api.Key>} */
  const page = await (await ask("keys", route.params)).json();
  return [
    heading("Keys", "What each controller runs for. Open one to see why it ran."),
    role(overview),
    listing(route, page, {
      hint: "Search names and errors",
      none: empty("No keys", "No controller has an object or a cluster to run for here."),
      show: (items) =>
        table(items, (it) => [it.controller, it.cluster, it.object], [
          ["Key", (it) => [keyLink(it, it.object ?? keyName(it)), problem(it.error)], "wide"],
          ["Cluster", (it) => link(address("keys", { cluster: it.cluster }), clusterName(it.cluster))],
          ["Controller", (it) => link(address("keys", { controller: it.controller }), it.controller)],
          ["State", (it) => [badge(it.state), " ", muted(nextRun(it))]],
        ]),
    }),
  ];
}

/** @type {View} */
async function key(route, ask, { history, controllers }) {
  /** @type {Api.KeyDetail} */
  const { key, dependencies, runs } = await (await ask("key", { limit: 24, ...route.params })).json();
  const controller = link(address("keys", { controller: key.controller }), key.controller);
  const title = [key.kind, keyName(key)].filter(Boolean).join(" ");
  const limits = `The history keeps ${bytes(history.mostBytes)}, and ${counted(history.mostRunsPerKey, "run")} of a key.`;
  /** @type {Record<string, string>} */
  const why = {
    gone: "This key no longer exists.",
    waiting: "Its run has not ended.",
    running: "Its run has not ended.",
  };
  const none = empty("No dependencies", why[key.state] ?? "It has read nothing so far.");
  const waits = controllers.find((it) => it.name === key.controller)?.waits;
  const isWaitingElsewhere =
    key.state === "waiting" &&
    !route.params.q &&
    !dependencies.states.some((it) => it.state === "awaited" && it.count);
  return [
    heading(
      title,
      badge(key.state),
      " A key of ",
      controller,
      key.dueSeconds !== null && `, which ${nextRun(key)}`,
    ),
    problem(key.error),
    ...(waits ?? []).filter((it) => it.cluster === key.cluster).map(waiting),
    isWaitingElsewhere &&
      h(
        "div.problem.mild",
        {},
        "Its run waits for discovery, a member, a derived value, or a call of its own.",
      ),
    h(
      "div.split",
      {},
      h(
        "div",
        {},
        h("h2", {}, "What wakes it"),
        listing(route, dependencies, {
          hint: "Search dependencies and fields",
          none,
          show: (items) => graph(key, items),
        }),
      ),
      h(
        "div",
        {},
        h("h2", {}, "Why it ran"),
        runs.length ? runList(runs, { withKeys: false }) : empty("No run of this key is kept", limits),
      ),
    ),
  ];
}

/** @type {View} */
async function runs(route, ask, { history }) {
  /** @type {Api.Page<Api.Run>} */
  const page = await (await ask("runs", route.params)).json();
  const kept = `${bytes(history.bytes)} of the history's ${bytes(history.mostBytes)} are in use.`;
  return [
    heading("Runs", `Newest first, and at most ${history.mostRunsPerKey} of each key. ${kept}`),
    listing(route, page, {
      hint: "Search keys, objects, fields and errors",
      none: noRuns(),
      show: (items) => runList(items, { withKeys: true }),
    }),
  ];
}

/** @type {View} */
async function members(route, ask, overview) {
  /** @type {Api.Page<Api.Member>} */
  const page = await (await ask("members", route.params)).json();
  /** @param {Api.Member} it */
  const member = ({ name, state, error, labels }) => [
    ...(state === "elsewhere"
      ? [name, muted(" belongs to another replica")]
      : [link(address("keys", { cluster: name }), name)]),
    h(
      "div.fields.calm",
      {},
      Object.entries(labels).map((label) => h("code.field", {}, label.join("="))),
    ),
    problem(error),
  ];
  return [
    heading("Members", "The clusters that the providers list, with those in trouble first."),
    ...overview.members.providerErrors.map(problem),
    listing(route, page, {
      hint: "Search names, labels and errors",
      none: empty("No members", "This manager has no provider of members, or its providers list none."),
      show: (items) =>
        table(items, (it) => it.name, [
          ["Member", member, "wide"],
          ["Health", (it) => badge(it.state)],
          ["Stale for", (it) => staleness(it.staleSeconds), "figure"],
          [
            "Informers",
            (it) => link(address("informers", { cluster: it.name }), number(it.informers)),
            "figure",
          ],
          ["Objects", (it) => number(it.objects), "figure"],
          ["Size", (it) => bytes(it.bytes), "figure"],
        ]),
    }),
  ];
}

/** @type {View} */
async function rbac(_, ask) {
  const lines = (await (await ask("rbac")).text()).split(/(?<=\n)/);
  /** @type {(line: string) => Child} */
  const styled = (line) =>
    line.startsWith("# Refused") ? h("span.failing", {}, line) : /^(#|---)/.test(line) ? muted(line) : line;
  const download = h("a", { href: "api/rbac", download: "rbac.yaml" }, "Download rbac.yaml");
  return [
    heading("RBAC", "The rules behind every request so far. ", download),
    h("pre.card", {}, lines.map(styled)),
  ];
}

/** By the name in the address. A view with a title has a tab. @type {Map<string, { title?: string, show: View }>} */
export const VIEWS = new Map([
  ["", { title: "Overview", show: home }],
  ["keys", { title: "Keys", show: keys }],
  ["key", { show: key }],
  ["runs", { title: "Runs", show: runs }],
  ["members", { title: "Members", show: members }],
  ["informers", { title: "Informers", show: informers }],
  ["informer", { show: informer }],
  ["webhooks", { title: "Webhooks", show: webhooks }],
  ["rbac", { title: "RBAC", show: rbac }],
]);
