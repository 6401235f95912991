// The page's files from the source tree, and an API whose answers a test sets. No process is needed.

/** @import * as Api from "../../crates/fleetwatch/src/observe/inspector/page/api.js" */
import { fileURLToPath } from "node:url";

const FILES = new URL("../../crates/fleetwatch/src/observe/inspector/page/", import.meta.url);
/** The browser's routing answers every request, so nothing listens here. */
export const ORIGIN = "http://127.0.0.1:8090";

/** @type {<Item>(items: Item[]) => Api.Page<Item>} */
export const pageOf = (items) => ({ total: items.length, offset: 0, limit: 50, states: [], items });

/** @type {(object: string) => Api.Key} */
export const key = (object) => ({
  controller: "pools",
  cluster: "",
  object,
  kind: "Node",
  state: "idle",
  error: null,
  dueSeconds: null,
});

/** @type {Api.Informer} */
export const informer = {
  cluster: "",
  kind: "Node",
  apiVersion: "v1",
  scope: "whole cluster",
  state: "synced",
  error: null,
  staleSeconds: null,
  objects: 31,
  bytes: 4096,
  lists: 1,
  dependents: 2,
};

/** @type {Api.Dependency} */
export const dependency = {
  role: "read",
  cluster: "",
  kind: "Node",
  namespace: null,
  name: null,
  filter: "feature.node.kubernetes.io/pci-15b3.present=true,topology.kubernetes.io/zone in (a,b)",
  wakesOn: "a change to",
  fields: ['metadata.labels["network.nvidia.com/operator.mofed.wait"]', "spec.taints"],
  informers: [informer],
  woke: true,
  objects: 31,
  examples: ["worker-1", "worker-10", "worker-11"],
};

/** @type {(id: number) => Api.Run} */
export const run = (id) => ({
  ...key(`worker-${id}`),
  id,
  startedMillis: 1e12 + id,
  seconds: 0.01,
  state: "unchanged",
  reasons: [
    {
      event: "added",
      text: "",
      object: { cluster: "", kind: "Node", name: `worker-${id}` },
      fields: [],
      moreFields: false,
    },
  ],
  moreReasons: 0,
  reads: [],
  readsTotal: 0,
  writes: [],
  writesTotal: 0,
});

/** A healthy process. */
export function answers() {
  /** @type {Api.Queue} */
  const queue = {
    name: "pools",
    kind: "Node",
    state: "at rest",
    workers: 16,
    keys: 2,
    queued: 0,
    running: 0,
    failing: 0,
    slowed: 0,
    runs: 40,
    dependencies: 2,
    waits: [],
    waitsTotal: 0,
  };
  /** @type {Api.Overview} */
  const overview = {
    name: "fleetwatch",
    namespace: "default",
    version: "0",
    uptimeSeconds: 60,
    replica: null,
    controllers: [queue],
    hasWebhooks: true,
    members: { total: 1, elsewhere: 0, troubled: 0, providerErrors: [] },
    informers: { total: 1, troubled: 0, objects: 31, bytes: 4096 },
    history: { runs: 40, bytes: 1000, mostBytes: 2000, mostRunsPerKey: 20 },
  };
  /** @type {Api.Member} */
  const member = {
    name: "production-europe-west/cluster-1",
    labels: { env: "prod" },
    state: "healthy",
    connected: true,
    error: null,
    informers: 1,
    objects: 31,
    bytes: 4096,
    staleSeconds: null,
  };
  /** @type {Api.Decision} */
  const decision = {
    time: "2030-01-01T10:00:00Z",
    webhook: "/validate/size",
    operation: "UPDATE",
    kind: "Database",
    object: "shop/orders",
    user: "system:serviceaccount:delivery:deployer",
    dryRun: true,
    outcome: "refused",
    message: "spec.size: <b>cannot</b> shrink",
    warnings: ["spec.tier is deprecated"],
    changed: [],
    seconds: 0.002,
  };
  /** @type {Api.Decision} */
  const defaulted = {
    ...decision,
    webhook: "/mutate/defaults",
    dryRun: false,
    outcome: "changed",
    message: "",
    warnings: [],
    changed: ["/spec/replicas"],
  };
  return {
    overview,
    decisions: pageOf([decision, defaulted]),
    keys: pageOf(["b", "c"].map(key)),
    key: { key: key("b"), dependencies: pageOf([dependency]), runs: [run(1)] },
    runs: pageOf(Array.from({ length: 40 }, (_, at) => run(at + 1))),
    members: pageOf([member]),
    informers: pageOf([informer]),
    informer: { informer, keys: pageOf([{ ...key("b"), dependencies: [dependency], dependenciesTotal: 1 }]) },
  };
}

/** @param {import("playwright-core").Page} page */
export async function standIn(page) {
  const process = {
    answers: answers(),
    /** @type {"answering" | "hanging" | "gone" | "refusing searches"} */
    state: "answering",
  };
  await page.unrouteAll({ behavior: "ignoreErrors" });
  await page.route("**/*", (route) => {
    const { pathname, searchParams } = new URL(route.request().url());
    const endpoint = /^\/api\/(.*)/.exec(pathname)?.[1];
    if (!endpoint)
      return route.fulfill({ path: fileURLToPath(new URL(pathname.slice(1) || "index.html", FILES)) });
    if (process.state === "hanging") return;
    if (process.state === "gone") return route.abort();
    if (process.state === "refusing searches" && searchParams.has("q")) {
      return route.fulfill({ status: 400, json: { error: "q is too long" } });
    }
    return route.fulfill({ json: Reflect.get(process.answers, endpoint) });
  });
  await page.goto("about:blank");
  return process;
}
