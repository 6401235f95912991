// What the page does with answers that a real process gives only by chance, or not at all.

import assert from "node:assert/strict";
import { after, afterEach, before, beforeEach, test } from "node:test";
import { click, closeBrowser, eventually, faults, openBrowser, page, screenshot, shows } from "./browser.js";
import { dependency, key, ORIGIN, pageOf, run, standIn } from "./stand-in.js";

/** @type {Awaited<ReturnType<typeof standIn>>} */
let process;

before(openBrowser);
beforeEach(async () => {
  process = await standIn(page);
  await page.setViewportSize({ width: 1440, height: 860 });
});
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(closeBrowser);

/** @param {string} view */
async function open(view) {
  await page.goto(`${ORIGIN}/#/${view}`);
  await page.locator(`main > [data-key="${view.split("?")[0]}"]`).waitFor();
}

/** Refreshes the page without waiting for its timer. */
const refresh = () => page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
const scrolled = () => page.evaluate(() => scrollY);

test("a run says how many reasons it leaves out, and an object leads to its own runs alone", async () => {
  process.answers.runs = pageOf([
    { ...run(1), moreReasons: 22 },
    { ...run(2), moreReasons: 100 },
  ]);
  await open("runs");
  await shows(".run", "and 22 more");
  await shows(".run", "and at least 100 more");
  const asked = page.waitForRequest("**/api/runs?kind=Node&object=worker-1");
  await click(".run a", /^Node worker-1$/);
  await asked;
  await click(".chip.scope", "Node worker-1");
  assert.ok(page.url().endsWith("#/runs"), page.url());
});

test("a key says what woke it and what it waits for", async () => {
  await open("key?controller=pools&object=b");
  await shows(".node.cause", "woke the last run");
  process.answers.key.key.state = "waiting";
  process.answers.key.dependencies = pageOf([]);
  await refresh();
  await shows(".problem", "Its run waits for discovery");
  process.answers.key.dependencies = {
    ...pageOf([{ ...dependency, role: "awaited", woke: false }]),
    states: [{ state: "awaited", count: 1 }],
  };
  await refresh();
  await shows("a.node.awaited", "the run waits for this cache");
  assert.equal(await page.locator(".problem").count(), 0);
});

test("the overview says in words whether the process has started and is at rest", async () => {
  await open("");
  await shows(".role", "Started, and at rest");
  for (const queue of process.answers.overview.controllers) queue.state = "starting";
  await refresh();
  await shows(".role", "Not started yet: pools.");
});

test("a process with webhooks has a tab with their decisions, whose words stay text", async () => {
  await open("");
  await click("nav a", "Webhooks");
  await shows(".decision:has-text('refused')", /UPDATE Database shop\/orders by system:.*, as a dry run/);
  await shows(".decision .problem", "<b>cannot</b> shrink");
  await shows(".decision .problem.mild", "spec.tier is deprecated");
  await shows(".decision:has-text('/mutate/defaults') .field", "/spec/replicas");
  await screenshot("webhooks");
  process.answers.overview.hasWebhooks = false;
  await refresh();
  await page.locator("nav a", { hasText: "Webhooks" }).waitFor({ state: "detached" });
});

for (const state of /** @type {const} */ (["hanging", "gone"])) {
  test(`a process that is ${state} is announced in sight, and a search keeps its last answer`, async () => {
    await open("runs");
    await page.evaluate(() => scrollTo(0, 1500));
    process.state = state;
    await refresh();
    // A request that hangs is given up only after 25 s, and the notice then has other words.
    await shows("[role=alert]", state === "hanging" ? "nothing for 3 s" : "This is its last answer");
    const box = await page.getByRole("alert").boundingBox();
    assert.ok(box && box.y >= 0 && box.y < 200, JSON.stringify(box));
    await shows("#live", "Offline");
    await screenshot(state);

    await page.getByRole("searchbox").fill("worker");
    await shows("[role=alert]", "from before your search");
    assert.equal(await page.locator(".run").count(), 40);
    process.state = "answering";
    await refresh();
    await shows("#live", "Live");
  });
}

test("the focus stays on its key when others come, and when it moves up", async () => {
  await open("keys");
  await page.getByRole("link", { name: "c", exact: true }).focus();
  for (const names of [
    ["a", "b", "c"],
    ["c", "a", "b"],
  ]) {
    process.answers.keys = pageOf(names.map(key));
    await refresh();
    await shows("tbody tr:first-child td:first-child", String(names[0]));
    assert.equal(await page.evaluate(() => document.activeElement?.textContent), "c");
  }
});

test("a search that is refused can be corrected in its box", async () => {
  process.state = "refusing searches";
  await open("key?controller=pools&object=b");
  await page.getByRole("searchbox").fill("x");
  await shows(".empty", "q is too long");
  await page.keyboard.press("Backspace");
  await shows(".node", "spec.taints");
});

test("going back returns to where the list was scrolled", async () => {
  await open("runs");
  const link = page.getByRole("link", { name: "worker-30", exact: true });
  await link.scrollIntoViewIfNeeded();
  const before = await scrolled();
  assert.ok(before > 500);
  await link.click();
  await shows("h2", "What wakes it");
  assert.equal(await scrolled(), 0);
  await page.goBack();
  await eventually("the position", async () => (await scrolled()) === before);
});

test("in a window of 375 px nothing is cut off or to the side", async () => {
  await page.setViewportSize({ width: 375, height: 800 });
  for (const view of [
    "",
    "keys",
    "key?controller=pools&object=b",
    "runs",
    "members",
    "informers",
    "informer",
    "webhooks",
  ]) {
    await open(view);
    await screenshot(`narrow-${view.split("?")[0]}`);
    const hidden = await page.evaluate(() =>
      [...document.querySelectorAll("body *")]
        .filter((it) => it.getBoundingClientRect().right > innerWidth || it.scrollWidth > it.clientWidth + 1)
        .map((it) => it.outerHTML.slice(0, 100)),
    );
    assert.deepEqual(hidden, [], view);
  }
});
