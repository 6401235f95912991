# The parts that the kinds' templates share. template.rs explains the notation.
metadata:
  name: {any: [$name], rare: [x-Bad_Name, x-other]}
  namespace!: {any: [test, other]}
  labels:
    case: "yes"
    tier?: {any: [a, b], rare: ["not valid"]}
    rank?: {any: ["1", "2"]}
    example.com/team?: {any: [red, blue]}
    bad key!: x
  annotations?: {note: {any: [one, two]}, example.com/more?: text, /bad!: x}
  finalizers?: {any: [{some: [example.com/a, example.com/b]}, [example.com/a]], rare: [[plain], ["not valid"], [orphan, foregroundDeletion]]}
  ownerReferences?:
    some:
      - {apiVersion: v1, kind: ConfigMap, name: one, uid: uid-1, controller?: true, blockOwnerDeletion?: {any: [true, false]}}
      - {apiVersion: apps/v1, kind: Deployment, name: {any: [two, three]}, uid: uid-2, controller!: true}
  resourceVersion!: {any: ["$version:$self", "$stale:$self"]}
  uid!: {any: ["$uid:$self", other]}
  generation!: 7
  creationTimestamp!: "2020-01-01T00:00:00Z"
  deletionTimestamp!: "2020-01-01T00:00:00Z"
  managedFields!:
    any:
      - []
      - [{}]
      - [{manager: carol, operation: Apply, apiVersion: v1, fieldsType: Other}]
deleteOptions:
  any:
    - null
    - propagationPolicy?: {any: [Background, Background, Foreground, Orphan], rare: [Sideways]}
      gracePeriodSeconds?: {any: [0, 0, 300, 600, -1]}
      preconditions?: {uid?: {any: ["$uid:$self", "$uid:$self", other]}, resourceVersion?: {any: ["$version:$self", "$stale:$self"]}}
      orphanDependents!: {any: [true, false]}
      dryRun?: {any: [[], [], [All]]}
review:
  apiVersion: authorization.k8s.io/v1
  kind: SubjectAccessReview
  spec:
    user: {any: ["system:serviceaccount:default:limited", nobody]}
    resourceAttributes:
      verb: {any: [get, list, patch, delete]}
      group: {any: ["", apps, example.com]}
      resource: {any: [configmaps, deployments, widgets]}
      subresource?: status
      namespace?: test
      name?: x-a
scale:
  apiVersion: autoscaling/v1
  kind: Scale
  metadata: {name: $name, resourceVersion!: "$stale:$self", uid!: {any: ["$uid:$self", other]}}
  spec: {replicas: {any: [0, 1, 2, 3, 4], rare: [-1, 100]}}
binding:
  apiVersion: v1
  kind: Binding
  metadata: {name: {any: [$name], rare: [other]}, annotations?: {bound: "yes"}, uid!: other}
  target: {kind: {any: [Node], rare: [Pod]}, name: {any: [node-1, node-2], rare: [""]}}
eviction:
  apiVersion: policy/v1
  kind: Eviction
  metadata: {name: {any: [$name], rare: [other]}}
  deleteOptions?: {gracePeriodSeconds?: {any: [0, 300]}, preconditions!: {uid: other}}
token:
  spec: {expirationSeconds?: {any: [600, 7200], rare: [10]}, audiences?: [elsewhere]}
time: {any: ["2020-01-01T00:00:00Z", "2020-06-01T12:00:00+02:00"], rare: [yesterday]}
microTime: {any: ["2020-01-01T00:00:00.000001Z", "2020-06-01T12:00:00.500000+02:00"], rare: ["2020-01-01T00:00:00Z"]}
count: {any: [0, 1, 2, 3], rare: [-1]}
share: {any: [1, 2, 25%, 50%, 0], rare: [-1, 150%, many]}
conditions:
  some:
    - {type: Ready, status: {any: ["True", "True", "False"]}, reason: {any: [Up, Down]}, lastTransitionTime: {use: time}, message?: text}
    - {type: Progressing, status: "True", reason: Moving, lastTransitionTime: {use: time}}
selector:
  any:
    - matchLabels: {app: web}
      matchExpressions?: [{key: app, operator: {any: [In], rare: [Exists, Near]}, values: [web, db]}]
  rare: [{}, {matchLabels: {app: other}}]
probe:
  any:
    - {httpGet: {port: {any: [80, http], rare: [0, Bad_Name]}, path?: /healthz}, periodSeconds?: 5, successThreshold!: 2}
    - {exec: {command: [check]}, initialDelaySeconds?: {use: count}, tcpSocket!: {port: 80}}
    - {grpc: {port: 9000}}
  rare: [{}]
container:
  name: {any: [main], rare: [Main, side]}
  image: {any: ["web:1", "web:2", web, "example.com:5000/web:latest"], rare: [""]}
  imagePullPolicy!: {any: [Never, Sometimes]}
  args?: {some: [--one, --two]}
  env?:
    some:
      - {name: A, value: {any: ["1", "2"]}}
      - {name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}, value!: both}
      - {name: {any: [C], rare: ["C=D"]}, valueFrom: {secretKeyRef: {name: secret, key: key, optional?: true}}}
  envFrom!: [{configMapRef: {name: settings}}]
  ports?:
    some:
      - {containerPort: {any: [80], rare: [0, 70000]}, name?: http}
      - {containerPort: 53, protocol: {any: [UDP], rare: [ICMP]}}
      - {containerPort: 53, name!: http}
  resources?:
    limits?: {cpu: {any: [1, "2000m"], rare: ["-1", lots]}, memory?: {any: [1024Mi, 1.5Gi, 2e9]}, example.com/gpu!: 1, gpu!: 1}
    requests?: {cpu: {any: [0.5, "1", "0.0001"], rare: [8]}, memory?: {any: [1Gi, 100M]}}
  volumeMounts!: [{name: data, mountPath: /data}]
  readinessProbe?: {use: probe}
  livenessProbe!: {use: probe}
  securityContext?: {runAsUser?: {any: [0, 1000], rare: [-1]}, privileged?: false}
containers:
  any:
    - [{use: container}]
    - [{use: container}, {name: side, image: "side:1"}]
    - [{name: side, image: "side:1"}, {use: container}]
  rare: [[]]
volumes:
  some:
    - {name: data, emptyDir?: {sizeLimit?: 1024Ki}}
    - {name: settings, configMap: {name: settings, defaultMode?: 256}, emptyDir!: {}}
    - {name: {any: [keys], rare: [Keys]}, secret: {secretName: keys}}
    - {name: host, hostPath: {path: /var/log}}
    - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
tolerations:
  some:
    - {key: dedicated, operator: {any: [Equal], rare: [Exists, Near]}, value: gpu, effect?: {any: [NoSchedule], rare: [Never]}}
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds?: {any: [10, 20]}}
podSpec:
  containers: {use: containers}
  initContainers?: [{name: init, image: {any: ["init:1", "init:2"]}}]
  volumes?: {use: volumes}
  nodeSelector?: {disk?: {any: [ssd, hdd]}, zone?: a}
  tolerations?: {use: tolerations}
  serviceAccountName?: {any: [app, other], rare: [Not_Valid]}
  imagePullSecrets?: {some: [{name: one}, {name: two}]}
  terminationGracePeriodSeconds?: {any: [0, 900]}
  restartPolicy!: {any: [Never, Sometimes]}
  activeDeadlineSeconds!: 60
  dnsPolicy!: {any: [Default, None]}
  affinity!:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: {any: [In, Exists]}, values: [a]}]}]
template:
  metadata: {labels: {app: web, track?: {any: [stable, canary]}}, annotations?: {restarted: {any: ["1", "2"]}}}
  spec: {use: podSpec}
jobSpec:
  parallelism?: {use: count}
  completions?: {any: [1, 3], rare: [-1]}
  completionMode!: {any: [Indexed, Sometimes]}
  backoffLimit?: {use: count}
  suspend?: {any: [true, true, false]}
  ttlSecondsAfterFinished?: {any: [100, 200]}
  selector!: {matchLabels: {app: web}}
  manualSelector!: true
  template:
    metadata?: {labels: {app: web}}
    spec:
      restartPolicy: {any: [Never, OnFailure], rare: [Always]}
      containers: [{name: main, image: {any: ["job:1"], rare: ["job:2"]}, args?: [--once]}]
      nodeSelector?: {disk: {any: [ssd, hdd]}}
claimSpec:
  accessModes: {any: [[ReadWriteOnce], [ReadWriteOnce, ReadOnlyMany]], rare: [[], [Sometimes], [ReadWriteOncePod, ReadWriteOnce]]}
  resources: {requests: {storage: {any: [1Gi, 1Gi, 2Gi], rare: ["0"]}}}
  storageClassName?: {any: [fast, slow]}
  volumeName?: {any: [one, two]}
  volumeMode!: {any: [Block, Tape]}
rules:
  some:
    - {apiGroups: [""], resources: {any: [[configmaps], [pods, secrets]]}, verbs: {any: [[get], [get, list]], rare: [[]]}, resourceNames?: [x-a]}
    - {apiGroups: {any: [[apps]], rare: [[]]}, resources: [deployments], verbs: [watch], nonResourceURLs!: [/metrics]}
subjects:
  some:
    - {kind: User, name: alice, apiGroup!: other}
    - {kind: {any: [Group], rare: [Team]}, name: admins}
    - {kind: ServiceAccount, name: app, namespace: {any: [test], rare: [""]}}
reference: {apiVersion: v1, kind: Pod, name: {any: [one, two]}, namespace: {any: [test], rare: ["", other]}}
widgetSpec:
  size: {any: [1, 3, 5, 8], rare: [0, 11, 2.5]}
  replicas?: {use: count}
  mode?: {any: [Fast, Slow], rare: [Idle]}
  id?: {any: [one, two]}
  host?: {any: [web, db, web-1], rare: [Web, a, much-too-long-a-name]}
  ratio?: {any: [0.5, 1.0, 2], rare: [-1]}
  port?: {any: [80, http], rare: [true]}
  when?: {any: ["2020-01-01T00:00:00Z"], rare: [yesterday]}
  maybe?: {any: [null, text]}
  range?: {min: {any: [1, 2], rare: [9]}, max?: {any: [2, 5]}}
  tags?: {any: [{some: [a, b, c]}], rare: [[a, b, c, d, e], [z]]}
  steps?: {some: [one, two]}
  routes?:
    some:
      - {name: a, weight?: {any: [2, 4], rare: [200, 3]}, to?: {any: [x, z]}}
      - {name: a, protocol: UDP}
      - {name: b, weight?: 6}
  limits?: {cpu?: {any: [1, 2]}, memory?: {any: [3, 4], rare: [-1]}}
  match?: {app?: {any: [web, db]}, zone?: a}
  extra?: {any: [{free: {form?: 1, list?: [1, {a: b}]}}, {free: text}, {other: {a: {b: c}}}]}
  source?: {any: [{url: here}, {path: there}], rare: [{}, {url: here, path: there}]}
  embedded!: {apiVersion: v1, kind?: ConfigMap, metadata: {name: inner, unknown?: x}, data: {a: b}}
widgetStatus:
  phase?: {any: [Ready, Failed], rare: [Lost]}
  replicas?: {use: count}
  selector?: app=web
  conditions?: {use: conditions}
schema:
  type: {any: [object], rare: [string]}
  description?: {any: [one, two]}
  properties:
    spec:
      type: object
      required?: [size]
      x-kubernetes-validations?: [{rule: {any: ["self.size > 0"], rare: ["self.size >"]}, message?: positive}]
      properties:
        size: {type: integer, default?: {any: [1, 2], rare: [big]}, minimum?: 0, nullable?: false}
        name?: {type: {any: [string], rare: [text, ""]}, pattern?: {any: ["^a"], rare: ["("]}}
        list?: {type: array, items: {type: string}, x-kubernetes-list-type?: {any: [set, atomic], rare: [bag]}, uniqueItems!: true}
    status?: {type: object, x-kubernetes-preserve-unknown-fields: true}
