// A run: why it began, what it read, and what it wrote.

/** @import { ObjectRef, Reason, Run } from "./api.js" */
/** @import { Child } from "./dom.js" */
import { h } from "./dom.js";
import { describe } from "./graph.js";
import {
  address,
  badge,
  counted,
  duration,
  inCluster,
  keyLink,
  link,
  muted,
  number,
  problem,
} from "./parts.js";

/** The server stops counting a run's further reasons here. */
const MAX_COUNTED = 100;
const SIGNS = { added: "+", removed: "−", changed: "~" };
/** An object that enters or leaves a selector is not created or deleted. @type {Record<string, string>} */
const EVENTS = { added: "came into view", updated: "changed", deleted: "went out of view" };

/** @type {Record<string, string>} */
const NOTES = { write: ", to write it", blocked: ", which failed", untracked: ", untracked" };

/** Leads to every run that it woke, or that wrote it. @param {ObjectRef} object */
function objectLink({ kind, name, cluster }) {
  const href = address("runs", { kind, object: name, objectCluster: cluster || null });
  return link(href, h("strong", {}, kind), ` ${name}${inCluster(cluster)}`);
}

/** @param {Reason} why */
function reason({ object, event, text, fields, moreFields }) {
  if (!object) return h("li", {}, text);
  const paths = fields.map(({ path, change }) =>
    h(`code.field.${change}`, { title: change }, `${SIGNS[change]}\u00a0${path}`),
  );
  return h(
    "li",
    {},
    objectLink(object),
    ` ${EVENTS[event]}`,
    event === "updated" && !fields.length && muted(", and changed back"),
    fields.length > 0 && h("div.fields", {}, paths, moreFields && muted("and more")),
  );
}

/** @type {(shown: number, total: number) => Child} */
const more = (shown, total) => total > shown && h("li", {}, muted(`and ${number(total - shown)} more`));

/** @type {(term: string, detail: Child) => Child[]} */
export const entry = (term, detail) => (detail ? [h("dt", {}, term), h("dd", {}, detail)] : []);

/** @param {Run} run */
function reasons({ reasons, moreReasons }) {
  const rest = `and ${moreReasons >= MAX_COUNTED ? "at least " : ""}${number(moreReasons)} more`;
  return h("ul", {}, reasons.map(reason), moreReasons > 0 && h("li", {}, muted(rest)));
}

/** @param {Run} run */
function reads({ reads, readsTotal }) {
  const items = reads.map((it) => {
    const [kind, which] = describe(it);
    const note = NOTES[it.role];
    return h("li", {}, h("strong", {}, kind), ` ${which}`, note && muted(note));
  });
  const list = h("ul", {}, items, more(reads.length, readsTotal));
  return readsTotal > 0 && h("details", {}, h("summary", {}, counted(readsTotal, "read")), list);
}

/** @param {Run} run */
function writes({ writes, writesTotal }) {
  const items = writes.map(({ verb, object, changed }) =>
    h(
      "li",
      {},
      h("span.verb", {}, verb),
      " ",
      objectLink(object),
      !changed && muted(", which changed nothing"),
    ),
  );
  return writesTotal > 0 && h("ul", {}, items, more(writes.length, writesTotal));
}

/**
 * @param {Date} began
 * @param {number} seconds
 * @param {string} state
 */
export function when(began, seconds, state) {
  const isToday = began.toDateString() === new Date().toDateString();
  const text = isToday ? began.toLocaleTimeString("en-GB") : began.toLocaleString("sv");
  const time = h("time", { datetime: began.toISOString(), title: began.toISOString() }, text);
  return h("div.when", {}, time, muted(duration(seconds)), badge(state));
}

/**
 * @param {Run[]} runs
 * @param {{ withKeys: boolean }} options
 */
export function runList(runs, { withKeys }) {
  const articles = runs.map((run) => {
    return h(
      "article.run",
      { "data-key": `${run.id} ${run.startedMillis}` },
      when(new Date(run.startedMillis), run.seconds, run.state),
      h(
        "dl",
        {},
        entry("Key", withKeys && h("span", {}, keyLink(run), muted(` of ${run.controller}`))),
        entry("Why", reasons(run)),
        entry("Read", !withKeys && reads(run)),
        entry("Wrote", writes(run)),
        entry("Error", problem(run.error)),
      ),
    );
  });
  return h("div.card", {}, articles);
}
