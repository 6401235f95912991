// A key's dependencies as a graph: what it reads on the left, and what it writes on the right.

/** @import { Dependency, Key } from "./api.js" */
/** @import { Child } from "./dom.js" */
import { h } from "./dom.js";
import { address, badge, counted, inCluster, informerAddress, keyName, link, muted } from "./parts.js";

/** @type {(it: Dependency) => string} */
const pathOf = (it) => [it.namespace, it.name].filter(Boolean).join("/");

/**
 * Its kind, and which objects of that kind.
 * @param {Dependency} it
 * @returns {[string, string]}
 */
export function describe(it) {
  if (it.role === "fleet") return it.name ? ["Member", it.name] : ["Fleet", "all members"];
  if (it.role === "source") return ["Source", it.name ?? ""];
  if (it.role === "derived") return ["Derived", [it.name, it.filter].filter(Boolean).join(", from ")];
  const among = it.namespace ? `${it.namespace}/*` : !it.filter && "all";
  const which = it.name ? pathOf(it) : [among, it.filter].filter(Boolean).join(" ");
  return [it.kind ?? "", which + inCluster(it.cluster)];
}

/** @param {Dependency} it */
function census(it) {
  if (it.role === "awaited") return "awaited";
  if (it.absent) return "not served";
  if (it.error) return "unreadable";
  if (it.role === "own") return "its own object";
  if (it.objects === undefined) return "";
  if (it.name) return it.objects ? "" : "absent";
  return counted(it.objects, "object");
}

/**
 * Which changes run the key.
 * @param {Dependency} it
 * @returns {Child[]}
 */
export function wakes({ role, wakesOn, fields = [] }) {
  if (role === "awaited") return [h("small", {}, "the run waits for this cache")];
  const paths = fields.map((path) => h("code.field", {}, path));
  return [h("div.fields", {}, h("small", {}, `wakes on ${wakesOn}`), paths)];
}

/** The informer that serves it, if there is just one. @param {Dependency} it */
function destination({ role, name, informers = [] }) {
  if (role === "fleet") return address("members", { cluster: name });
  return informers.length === 1 && informers[0] && informerAddress(informers[0]);
}

/**
 * @param {Dependency} it
 * @param {Dependency | undefined} above
 */
function node(it, above) {
  const isRepeat = Number(it.fields?.length) > 2 && String(it.fields) === String(above?.fields);
  const [[kind, which], href] = [describe(it), destination(it)];
  const isBroken = it.error && !it.absent && it.role !== "awaited";
  const several = href ? [] : (it.informers ?? []);
  return h(
    `${href ? "a" : "div"}.node.${it.absent ? "calm" : isBroken ? "blocked" : it.role}.${it.woke ? "cause" : ""}`,
    { href, "data-key": JSON.stringify([it.role, kind, which, it.wakesOn, it.fields]) },
    h("span.line", {}, h("strong", {}, kind), h("small", {}, census(it))),
    h("code", {}, which),
    !it.name && !!it.examples?.length && h("small", {}, `such as ${it.examples.join(", ")}`),
    isRepeat ? h("small", {}, "wakes on the same fields as above") : wakes(it),
    isBroken && h("small.failing", {}, it.error),
    several.map((one) => h("small", {}, link(informerAddress(one), one.kind), muted(` ${one.scope}`))),
    it.woke && h("small.woke", {}, "woke the last run"),
  );
}

/** Joins each node to the key. A node is as high as its text, so this has to follow every layout. */
export function drawEdges() {
  const [svg, centre] = [document.querySelector(".graph svg"), document.querySelector(".node.centre")];
  if (!svg || !centre) return;
  const [frame, key] = [svg.getBoundingClientRect(), centre.getBoundingClientRect()];
  const paths = [...document.querySelectorAll(".column > .node")].map((node) => {
    const box = node.getBoundingClientRect();
    const [x, toX] = (box.left < key.left ? [box.right, key.left] : [box.left, key.right]).map(
      (it) => it - frame.left,
    );
    const [y, toY] = [box, key].map((it) => it.top + it.height / 2 - frame.top);
    const middle = (Number(x) + Number(toX)) / 2;
    const tones = [...node.classList].filter((name) => name !== "node");
    return h(`path.${tones.join(".")}`, { d: `M${x} ${y}C${middle} ${y} ${middle} ${toY} ${toX} ${toY}` });
  });
  svg.replaceChildren(...paths);
}

/**
 * @param {Key} key
 * @param {Dependency[]} all
 */
export function graph(key, all) {
  const dependencies = all.toSorted((one, other) => Number(other.woke) - Number(one.woke));
  /** @type {(title: string, nodes: Dependency[]) => Element} */
  const column = (title, nodes) =>
    h(
      "div.column",
      {},
      nodes.length > 0 && h("h3", {}, title),
      nodes.map((it, at) => node(it, nodes[at - 1])),
    );
  const centre = h(
    "div.node.centre",
    {},
    h("span.line", {}, h("strong", {}, key.controller), badge(key.state)),
    h("code", {}, keyName(key)),
  );
  const [reads, writes] = [
    dependencies.filter((it) => it.role !== "write"),
    dependencies.filter((it) => it.role === "write"),
  ];
  const edges = h("svg", { "aria-hidden": true });
  return h(
    "div.card",
    {},
    h("div.graph", {}, edges, column("Reads", reads), centre, column("Writes", writes)),
  );
}
