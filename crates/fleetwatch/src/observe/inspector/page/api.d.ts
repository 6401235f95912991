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
  hasWebhooks: boolean;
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
  waits: { cluster: string; source: string; error: string | null; absent: boolean }[];
  waitsTotal: number;
  /** It is `absent` while its kind is optional and not served. */
  state: "starting" | "absent" | "failing" | "working" | "at rest";
}

export interface Member {
  name: string;
  labels: Record<string, string>;
  state: string;
  connected: boolean;
  error: string | null;
  informers: number;
  objects: number;
  bytes: number;
  staleSeconds: number | null;
}

export interface InformerName {
  cluster: string;
  kind: string;
  apiVersion: string;
  scope: string;
}

export interface InformerDetail {
  informer: Informer;
  /** Each key with the first few of its dependencies that the informer serves. */
  keys: Page<Key & { dependencies: Dependency[]; dependenciesTotal: number }>;
}

export interface Informer extends InformerName {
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
  role: "own" | "awaited" | "blocked" | "read" | "derived" | "write" | "fleet" | "source" | "untracked";
  cluster: string | null;
  kind: string | null;
  namespace: string | null;
  name: string | null;
  filter: string;
  /** The rest tells of the present, so the reads of a past run lack it. */
  wakesOn?: string;
  /** The paths of the fields that wake the key, unless any do. */
  fields?: string[];
  /** Those that serve it. For a derived value, those that serve its function. */
  informers?: InformerName[];
  /** Whether it woke the key's last run. */
  woke?: boolean;
  /** The cluster does not serve its kind. */
  absent?: boolean;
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
  /** How many further reasons there were. Counting stops at 100. */
  moreReasons: number;
  reads: Dependency[];
  readsTotal: number;
  writes: { verb: string; object: ObjectRef; changed: boolean }[];
  writesTotal: number;
}

export interface Decision {
  time: string;
  /** Its path. */
  webhook: string;
  operation: string;
  kind: string;
  object: string;
  user: string;
  dryRun: boolean;
  outcome: "failed" | "refused" | "changed" | "allowed" | "converted";
  message: string;
  warnings: string[];
  /** The JSON pointers of the fields that it changed. */
  changed: string[];
  seconds: number;
}
