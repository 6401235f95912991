// The inspector's page in Chromium, on the demo's real control planes. The tests run in order.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { click, closeBrowser, eventually, faults, openBrowser, page, screenshot, shows } from "./browser.js";
import { startDemo } from "./demo.js";

const MARKUP = `<img src=x onerror="document.title='run'"><b id=injected>bold</b>`;
const DRIVERS = "daemonsets --namespace nvidia-network-operator";

/** @type {Awaited<ReturnType<typeof startDemo>>} */
let demo;

before(
  async () => {
    demo = await startDemo();
    await openBrowser();
  },
  { timeout: 300_000 },
);

afterEach(() => assert.deepEqual(faults.splice(0), []));

after(async () => {
  await closeBrowser();
  await demo?.stop();
});

test("the overview leads to a key, its graph and the reasons for its runs", async () => {
  await page.goto(demo.inspector("nic-policy"));
  await shows("td", "per NicClusterPolicy");
  await screenshot("overview");
  await click("td a", /^nic-policy$/);
  await click("td a", "Home cluster");
  await shows("h1", "Home cluster");
  await shows(".node.read", "NicClusterPolicy");
  await shows(".node.write", "DaemonSet");
  assert.equal(await page.locator(".graph path").count(), await page.locator(".column > .node").count());
  await shows(".run:has-text('apply DaemonSet') .field", "spec.template.spec.containers[0].image");
  await screenshot("key");

  await page.reload();
  await shows("h1", "Home cluster");
});

test("a dependency names the fields that wake the key, and leads to its informer and back", async () => {
  const key = page.url();
  await page.goto(`${demo.inspector("nic-policy")}#/key?controller=nic-policy-pools`);
  await shows(".node.read .field", 'metadata.labels["kubernetes.io/arch"]');
  assert.doesNotMatch(await page.locator(".graph").innerText(), /PoolNode/);
  await page.goto(key);
  await click("a.node.write", "DaemonSet");
  await shows(".heading", /DaemonSet.*The informer of apps\/v1, namespace nvidia-network-operator/);
  await screenshot("informer");
  await click("tr:has-text('of nic-policy') a", "Home cluster");
  await shows("h1", "Home cluster");
  assert.equal(page.url(), key);
});

test("a search finds what is on the screen", async () => {
  const key = page.url();
  for (const [view, text, place] of [
    ["keys", "Home cluster", "td a"],
    ["runs", "Home cluster", ".run"],
    ["key?controller=nic-policy-wait-label&object=worker-1", "mofed.wait", ".node"],
  ]) {
    await page.goto(`${demo.inspector("nic-policy")}#/${view}`);
    await shows(String(place), String(text));
    await page.getByRole("searchbox").fill("nowhere");
    await shows(".empty", "Nothing matches");
    await page.getByRole("searchbox").fill(String(text));
    await shows(String(place), String(text));
  }
  await page.goto(key);
  await shows(".node.write", "DaemonSet");
});

test("a change in the cluster appears by itself, and what is unfolded stays so", async () => {
  await click("summary", "reads");
  const unfolded = await page.locator("details[open]").elementHandle();
  demo.kubectl(`label ${DRIVERS} --all example.com/seen=yes`);
  await shows(".field.added", 'metadata.labels["example.com/seen"]');
  await shows(".node.write.cause", "DaemonSet");
  assert.ok(await unfolded?.evaluate((it) => it.isConnected && it.hasAttribute("open")));
});

test("markup in an error from the cluster stays text", async () => {
  const [apiVersion, metadata] = ["admissionregistration.k8s.io/v1", { name: "markup" }];
  const rule = {
    apiGroups: ["apps"],
    apiVersions: ["v1"],
    resources: ["daemonsets"],
    operations: ["CREATE"],
  };
  const policy = {
    matchConstraints: { resourceRules: [rule] },
    validations: [{ expression: "false", message: MARKUP }],
  };
  const binding = { policyName: "markup", validationActions: ["Deny"] };
  demo.kubectl("apply -f -", { apiVersion, kind: "ValidatingAdmissionPolicy", metadata, spec: policy });
  demo.kubectl("apply -f -", {
    apiVersion,
    kind: "ValidatingAdmissionPolicyBinding",
    metadata,
    spec: binding,
  });
  // The DaemonSet comes back until the policy is in force.
  await eventually("a refusal", async () => {
    demo.kubectl(`delete ${DRIVERS} --all --wait=false`);
    await pause(500);
    return (await page.locator(".problem", { hasText: "ValidatingAdmissionPolicy" }).count()) > 0;
  });
  await screenshot("failing");

  for (const [view, place] of [
    ["Keys", "td"],
    ["Runs", ".run"],
  ]) {
    await click("nav a", String(view));
    await shows("h1", String(view));
    await page.getByRole("searchbox").fill(MARKUP);
    await shows(`${place} .problem`, MARKUP);
    assert.equal(await page.locator("main img, #injected").count(), 0);
  }
  demo.kubectl("delete validatingadmissionpolicybinding markup");
});

test("informers and the RBAC rules are listed", async () => {
  await click("nav a", "Informers");
  await shows("tr:has-text('DaemonSet'):has-text('synced')", "namespace nvidia-network-operator");
  await screenshot("informers");
  await click("nav a", "RBAC");
  await shows("pre", '["nicclusterpolicies/status"]');
  await screenshot("rbac");
  await click("nav a", "Members");
  await shows(".empty", "No members");
});

test("kinds that a cluster need not serve raise no alarm, and each process has its own role", async () => {
  await page.goto(demo.inspector("termination"));
  await shows(".tile:has-text('Informers')", "none failing");
  assert.equal(await page.locator("nav .badge").count(), 0);
  await click("nav a", "Informers");
  await shows("tr:has-text('absent')", "only to see when the kind is served");
  assert.doesNotMatch(await page.locator("main").innerText(), /metadata\.name=\.[\s\]]/);
  await screenshot("absent");

  /** @param {string} controller */
  const role = async (controller) =>
    /name: "(.+)"/.exec(await (await fetch(`${demo.inspector(controller)}api/rbac`)).text())?.[1];
  assert.notEqual(await role("termination"), await role("nic-policy"));
});

test("a sick member comes first, without the content of its Secret", async () => {
  const labels = { "sigs.k8s.io/multicluster-runtime-kubeconfig": "true" };
  const metadata = { namespace: "fleet", name: "zeta", labels };
  demo.kubectl("apply -f -", {
    apiVersion: "v1",
    kind: "Secret",
    metadata,
    stringData: { kubeconfig: "canary: [" },
  });
  await page.goto(`${demo.inspector("copy")}#/members`);
  await shows("tbody tr:first-child:has-text('failing')", "zeta");
  await shows("tr:has-text('healthy')", "east");
  assert.doesNotMatch(await page.content(), /canary/);
  await screenshot("members");
});

test("a list is paged and searched through its address", async () => {
  const items = Array.from({ length: 30 }, (_, at) => ({
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { namespace: "fleet", name: `many-${String(at).padStart(2, "0")}` },
  }));
  demo.kubectl("create -f -", { apiVersion: "v1", kind: "List", items });
  await page.goto(`${demo.inspector("copy")}#/keys?controller=copy`);
  await shows(".pager", "1–50 of 62");
  await screenshot("keys");
  await click(".pager a", "Next");
  await shows(".pager", "51–62 of 62");

  await page.keyboard.press("/");
  await page.keyboard.type("many-07 west");
  await eventually("one row", async () => (await page.locator("tbody tr").count()) === 1);
  assert.ok(page.url().endsWith("#/keys?controller=copy&q=many-07+west"), page.url());
  await page.keyboard.type(" nowhere");
  await click(".empty a", "Clear the search");
  await shows(".pager", "1–50 of");
  assert.equal(await page.getByRole("searchbox").inputValue(), "");
});

test("it is dark when the system or the reader says so, and fits a phone", async () => {
  const isDark = async () => {
    const colour = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    return Number(/\d+/.exec(colour)) < 64;
  };
  await click("nav a", "Overview");
  await shows("h2", "Queues");
  assert.equal(await isDark(), false);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.equal(await isDark(), true);
  await screenshot("dark");
  await click("button", "Theme");
  await page.reload();
  await shows("h2", "Queues");
  assert.equal(await isDark(), false);

  await page.setViewportSize({ width: 390, height: 800 });
  await screenshot("phone");
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  await page.setViewportSize({ width: 1440, height: 860 });
});

test("a wrong address and a process that has gone are both explained", async () => {
  await page.goto(`${demo.inspector("copy")}#/key?controller=copy&object=no/such`);
  await shows(".empty", "has no key no/such");
  await click(".empty a", "overview");
  await shows("h2", "Queues");
  await demo.stop();
  await shows("[role=alert]", "This is its last answer");
  await shows("h2", "Queues");
  await screenshot("offline");
});
