// The informers, and one of them with the keys that depend on it.

/** @import * as Api from "./api.js" */
/** @import { View } from "./views.js" */
import { h } from "./dom.js";
import { describe, wakes } from "./graph.js";
import {
  address,
  badge,
  bytes,
  clusterName,
  counted,
  empty,
  heading,
  inCluster,
  informerAddress,
  keyLink,
  link,
  listing,
  muted,
  number,
  remark,
  staleness,
  table,
} from "./parts.js";

/** @type {View} */
export async function informers(route, ask) {
  /** @type {Api.Page<Api.Informer>} */
  const page = await (await ask("informers", route.params)).json();
  /** @param {Api.Informer} it */
  const what = (it) => [
    link(informerAddress(it), h("strong", {}, it.kind)),
    muted(` ${it.apiVersion}`),
    h("div", {}, it.scope),
    remark(it.error, it.state === "absent"),
  ];
  return [
    heading(
      "Informers",
      "What is watched and cached. A stale informer has lost its watch, and still serves reads.",
    ),
    listing(route, page, {
      hint: "Search kinds, scopes and clusters",
      none: empty("No informers", "One starts when something is first read."),
      show: (items) =>
        table(items, informerAddress, [
          ["Kind and scope", what, "wide"],
          ["Cluster", (it) => link(address("informers", { cluster: it.cluster }), clusterName(it.cluster))],
          ["State", (it) => badge(it.state)],
          ["Stale for", (it) => staleness(it.staleSeconds), "figure"],
          ["Objects", (it) => number(it.objects), "figure"],
          ["Size", (it) => bytes(it.bytes), "figure"],
          ["Lists", (it) => number(it.lists), "figure"],
          ["Dependents", (it) => link(informerAddress(it), number(it.dependents)), "figure"],
        ]),
    }),
  ];
}

/** @param {Api.InformerDetail["keys"]["items"][number]} key */
function uses({ dependencies, dependenciesTotal }) {
  const items = dependencies.map((it) =>
    h(`li.${it.role}`, {}, muted(`${it.role} `), h("code", {}, describe(it)[1]), wakes(it)),
  );
  const rest = dependenciesTotal - dependencies.length;
  return h("ul", {}, items, rest > 0 && h("li", {}, muted(`and ${number(rest)} more`)));
}

/** @type {View} */
export async function informer(route, ask) {
  /** @type {Api.InformerDetail} */
  const { informer: it, keys } = await (await ask("informer", route.params)).json();
  const facts = [
    `The informer of ${it.apiVersion}, ${it.scope}`,
    `${counted(it.objects, "object")} in ${bytes(it.bytes)}`,
    counted(it.lists, "list"),
    counted(it.dependents, "dependent"),
  ];
  return [
    heading(it.kind + inCluster(it.cluster), badge(it.state), ` ${facts.join(" · ")}`),
    remark(it.error, it.state === "absent"),
    h("h2", {}, "The keys that depend on it"),
    listing(route, keys, {
      hint: "Search keys and fields",
      none: empty(
        "No key depends on it",
        "It may serve a provider, an explicit watch, a warm read or a task, or be about to stop.",
      ),
      show: (items) =>
        table(items, (key) => [key.controller, key.cluster, key.object], [
          ["Key", (key) => [keyLink(key), muted(` of ${key.controller}`)], "wide"],
          ["State", (key) => badge(key.state)],
          ["Depends on", uses, "wide"],
        ]),
    }),
  ];
}
