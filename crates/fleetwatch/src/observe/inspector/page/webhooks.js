// What the webhooks have decided lately.

/** @import { Decision, Page } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { View } from "./views.js" */
import { h } from "./dom.js";
import { empty, heading, listing, muted, problem } from "./parts.js";
import { entry, when } from "./runs.js";

/** @param {Decision} it */
function decision(it) {
  const changed = it.changed.map((pointer) => h("code.field.changed", {}, pointer));
  const warnings = it.warnings.map((warning) => h("div.problem.mild", {}, warning));
  /** @type {Child[]} */
  const request = [
    h("span.verb", {}, it.operation),
    " ",
    h("strong", {}, it.kind),
    ` ${it.object}`,
    it.user && muted(` by ${it.user}`),
    it.dryRun && muted(", as a dry run"),
  ];
  return h(
    "article.run.decision",
    { "data-key": `${it.time} ${it.webhook} ${it.object}` },
    when(new Date(it.time), it.seconds, it.outcome),
    h(
      "dl",
      {},
      entry("Webhook", h("code", {}, it.webhook)),
      entry("Request", it.operation && h("span", {}, request)),
      entry("Changed", changed.length > 0 && h("div.fields", {}, changed)),
      entry("Said", problem(it.message)),
      entry("Warned", warnings.length > 0 && h("div", {}, warnings)),
    ),
  );
}

/** @type {View} */
export async function webhooks(route, ask) {
  /** @type {Page<Decision>} */
  const page = await (await ask("decisions", route.params)).json();
  return [
    heading("Webhooks", "What this replica has answered lately, newest first."),
    listing(route, page, {
      hint: "Search objects, users and messages",
      none: empty("No decisions yet", "One appears here as soon as a webhook of this replica has answered."),
      show: (items) => h("div.card", {}, items.map(decision)),
    }),
  ];
}
