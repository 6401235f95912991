// The answers of the JSON API. A `cluster` of "" is the home cluster.

export interface Page<Item> {
  /** How many items match, on all pages. */
  total: number;
  offset: number;
  limit: number;
  /** How many match the search in each state, whichever was asked for. */
  states: { state: string; count: number }[];
  items: Item[];
}

export interface Overview {
  name: string;
  namespace: string;
  version: string;
  uptimeSeconds: number;
  /** Null without leader election or shards. */
  replica: { role: "leader" | "standby" | "shard"; sharded: boolean; lease: string } | null;
  controllers: Queue[];
  members: { total: number; elsewhere: number; troubled: number; providerErrors: string[] };
  informers: { total: number; troubled: number; objects: number; bytes: number };
  history: { runs: number; bytes: number; mostBytes: number; mostRunsPerKey: number };
}

export interface Queue {
  name: string;
  kind: string | null;
  workers: number;
  keys: number;
  queued: number;
  running: number;
  failing: number;
  slowed: number;
  runs: number;
  dependencies: number;
  /** The first few things that hold back its first run in a cluster. */
  waits: { cluster: string; source: string; error: string | null }[];
  waitsTotal: number;
}

export interface Member {
  name: string;
  state: string;
  connected: boolean;
  error: string | null;
  informers: number;
  objects: number;
  bytes: number;
  staleSeconds: number | null;
}

export interface Informer {
  cluster: string;
  kind: string;
  apiVersion: string;
  scope: string;
  state: string;
  error: string | null;
  staleSeconds: number | null;
  objects: number;
  bytes: number;
  lists: number;
  dependents: number;
}

export interface KeyName {
  controller: string;
  cluster: string;
  /** Null for a controller that runs per cluster. */
  object: string | null;
}

export interface Key extends KeyName {
  kind: string | null;
  state: string;
  error: string | null;
  dueSeconds: number | null;
}

export interface KeyDetail {
  key: Key;
  dependencies: Page<Dependency>;
  runs: Run[];
}

export interface Dependency {
  role: "own" | "blocked" | "read" | "derived" | "write" | "fleet" | "source";
  cluster: string | null;
  kind: string | null;
  namespace: string | null;
  name: string | null;
  filter: string;
  wakesOn: string;
  /** These three tell of the present, so the reads of a past run lack them. */
  objects?: number;
  examples?: string[];
  error?: string;
}

export interface ObjectRef {
  cluster: string;
  kind: string;
  name: string;
}

export interface Reason {
  event: "added" | "updated" | "deleted" | "started" | "timer" | "retry" | "source" | "other";
  text: string;
  object: ObjectRef | null;
  fields: { path: string; change: "added" | "removed" | "changed" }[];
  moreFields: boolean;
}

export interface Run extends KeyName {
  id: number;
  startedMillis: number;
  seconds: number;
  state: "failed" | "changed" | "unchanged";
  error: string | null;
  reasons: Reason[];
  reads: Dependency[];
  readsTotal: number;
  writes: { verb: string; object: ObjectRef; changed: boolean }[];
  writesTotal: number;
}
