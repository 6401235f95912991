// A key's dependencies as a graph: what it reads on the left, and what it writes on the right.

/** @import { Dependency, Key, Run } from "./api.js" */
import { h } from "./dom.js";
import { address, badge, counted, inCluster, keyName } from "./parts.js";

/** A node's height and the gap below it, as in the style sheet. */
const PITCH = 74;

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

/**
 * Whether it is known to select an object that woke the run.
 * @param {Dependency} it
 * @param {Run | undefined} run
 */
function woke(it, run) {
  const names = it.name ? [pathOf(it)] : (it.examples ?? []);
  return (run?.reasons ?? []).some(
    ({ object }) => object?.kind === it.kind && object.cluster === it.cluster && names.includes(object.name),
  );
}

/** @param {Dependency} it */
function census(it) {
  if (it.error) return "unreadable";
  if (it.role === "own") return "its own object";
  if (it.objects === undefined) return "";
  if (it.name) return it.objects ? "" : "absent";
  return counted(it.objects, "object");
}

/**
 * @param {Dependency} it
 * @param {boolean} isCause
 */
function node(it, isCause) {
  const [kind, which] = describe(it);
  const wakes = `wakes on ${it.wakesOn}`;
  const examples = !it.name && it.examples?.length && `such as ${it.examples.join(", ")}`;
  const related = address("runs", { q: [it.kind, pathOf(it), it.cluster].filter(Boolean).join(" ") });
  return h(
    `a.node.${it.error ? "blocked" : it.role}.${isCause ? "cause" : ""}`,
    {
      href: it.role === "fleet" ? address("members", { q: it.name }) : related,
      title: [`${kind} ${which}`, wakes, examples, it.error].filter(Boolean).join("\n"),
    },
    h("span.line", {}, h("strong", {}, kind), h("small", {}, census(it))),
    h("code", {}, which),
    h("small", {}, it.error ?? wakes),
  );
}

/**
 * The curves between a column of nodes and the key.
 * @param {{ it: Dependency, isCause: boolean }[]} column
 * @param {number} x Where the column is, from 0 to 100.
 */
function edges(column, x) {
  const height = Math.max(1, column.length) * PITCH;
  const paths = column.map(({ it, isCause }, row) => {
    const [y, middle] = [(row + 0.5) * PITCH, height / 2];
    return h(`path.${it.role}.${isCause ? "cause" : ""}`, {
      d: `M${x} ${y}C50 ${y} 50 ${middle} ${100 - x} ${middle}`,
    });
  });
  return h(
    "svg",
    { height, viewBox: `0 0 100 ${height}`, preserveAspectRatio: "none", "aria-hidden": true },
    paths,
  );
}

/**
 * @param {Key} key
 * @param {Dependency[]} dependencies
 * @param {Run | undefined} lastRun
 */
export function graph(key, dependencies, lastRun) {
  const all = dependencies.map((it) => ({ it, isCause: woke(it, lastRun) }));
  const [reads, writes] = [
    all.filter(({ it }) => it.role !== "write"),
    all.filter(({ it }) => it.role === "write"),
  ];
  /** @type {(nodes: typeof all) => Element} */
  const column = (nodes) =>
    h(
      "div.column",
      {},
      nodes.map(({ it, isCause }) => node(it, isCause)),
    );
  const centre = h(
    "div.node.centre",
    { title: keyName(key) },
    h("span.line", {}, h("strong", {}, key.controller), badge(key.state)),
    h("code", {}, keyName(key)),
  );
  const legend = h(
    "div.legend",
    {},
    h("span.read", {}, "Reads"),
    all.some(({ isCause }) => isCause) && h("span.cause", {}, "Selects what woke the last run"),
    h("span.write", {}, "Writes"),
  );
  const picture = h(
    "div.graph",
    {},
    column(reads),
    edges(reads, 0),
    centre,
    edges(writes, 100),
    column(writes),
  );
  return h("div.card", {}, legend, picture);
}
