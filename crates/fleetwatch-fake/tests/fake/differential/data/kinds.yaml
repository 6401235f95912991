# The kinds that the sequences write. template.rs explains the notation. The definition comes last.
- apiVersion: v1
  kind: ConfigMap
  body:
    data?: {a?: {any: ["1", "2"]}, b?: {any: [x, z]}, c.txt?: "", not valid!: x}
    binaryData?: {bin: {any: [AAEC, /w==], rare: ["%%"]}, a!: AA==}
    immutable!: {any: [true, false]}
- apiVersion: v1
  kind: Secret
  fieldSelectors: [type=Opaque, type!=Opaque]
  body:
    type?: {any: [Opaque, example.com/own], rare: [kubernetes.io/tls, kubernetes.io/basic-auth, kubernetes.io/dockerconfigjson]}
    data?: {a?: {any: [YQ==, Yg==]}, b?: Yw==, ..bad!: YQ==}
    stringData?: {a?: plain, c?: {any: [one, two]}}
    immutable!: true
- apiVersion: v1
  kind: ServiceAccount
  subresources: [token]
  body:
    automountServiceAccountToken?: {any: [true, false]}
    secrets?: {some: [{name: one, namespace?: test}, {name: two}]}
    imagePullSecrets?: {some: [{name: one}, {name: two}]}
- apiVersion: v1
  kind: Namespace
  clusterScoped: true
  subresources: [finalize]
  fieldSelectors: [status.phase=Active]
  body:
    spec?: {finalizers: {any: [{some: [kubernetes, example.com/a]}], rare: [[plain]]}}
  status: {phase?: {any: [Active, Active, Terminating]}, conditions?: {use: conditions}}
- apiVersion: v1
  kind: Node
  clusterScoped: true
  fieldSelectors: [spec.unschedulable=true, spec.unschedulable=false]
  body:
    spec?:
      unschedulable?: {any: [true, false]}
      podCIDR?: {any: [10.1.0.0/24, 10.2.0.0/24], rare: [nowhere]}
      providerID?: {any: [one, two]}
      taints?: {some: [{key: dedicated, value?: gpu, effect: {any: [NoSchedule], rare: [Never]}}, {key: example.com/b, effect: NoExecute}]}
  status:
    capacity?: {cpu: {any: [4, 8000m], rare: [-1]}, memory?: 16384Mi}
    allocatable?: {cpu: 3}
    conditions?: {use: conditions}
    addresses?: {some: [{type: InternalIP, address: 127.0.0.1}, {type: Hostname, address: {any: [one, two]}}]}
    nodeInfo?: {kubeletVersion: v1.34.0}
- apiVersion: v1
  kind: Pod
  subresources: [binding, eviction]
  fieldSelectors: [spec.nodeName=node-1, spec.nodeName=, status.phase!=Running, spec.restartPolicy=Always]
  body: {spec: {use: podSpec}}
  status:
    phase?: {any: [Pending, Running, Running, Succeeded]}
    conditions?: {use: conditions}
    podIP?: {any: [10.1.0.1, 10.1.0.2], rare: [nowhere]}
    qosClass!: Guaranteed
    startTime?: {use: time}
    containerStatuses?: [{name: main, ready: {any: [true, false]}, restartCount: 0, image: web, imageID: "", state: {running: {}}}]
- apiVersion: v1
  kind: Pod
  subresources: [binding, eviction, eviction]
  with: [policy/v1 PodDisruptionBudget]
  body:
    spec:
      containers: [{name: main, image: {any: ["web:1", "web:2"]}}]
      nodeName: {any: [node-1, node-1, ""]}
      terminationGracePeriodSeconds: 900
      schedulingGates!: [{name: example.com/gate}]
      priorityClassName!: {any: [system-node-critical, absent]}
      priority!: 5
      hostNetwork?: true
  status: {phase: Running, conditions?: {use: conditions}}
- apiVersion: v1
  kind: Service
  fieldSelectors: [spec.type=ClusterIP, spec.clusterIP=None]
  body:
    spec:
      any:
        - type?: {any: [ClusterIP, NodePort, LoadBalancer], rare: [Other]}
          selector?: {app: {any: [web, db]}, zone?: a}
          ports:
            any:
              - [{port: {any: [80, 81], rare: [0]}, targetPort?: {any: [8080, http]}, name?: http, nodePort!: {any: [30001, 80]}}]
              - some: [{name: http, port: 80}, {name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]
          sessionAffinity?: {any: [None, ClientIP], rare: [Other]}
          externalTrafficPolicy!: Local
          clusterIP!: {any: [None, 10.96.0.20, 10.1.0.1, nowhere]}
          ipFamilyPolicy!: {any: [PreferDualStack, RequireDualStack]}
        - {type: {any: [NodePort, LoadBalancer]}, ports: [{port: 80}], externalTrafficPolicy?: {any: [Local, Cluster]}}
        - {clusterIP: None, selector?: {app: web}, ports?: [{port: 80}]}
        - {type: ExternalName, externalName: {any: [db.example.com], rare: ["", Not_Valid]}}
  status:
    loadBalancer?: {ingress: [{any: [{ip: 127.0.0.1}, {hostname: example.com}]}]}
    conditions?: {use: conditions}
- apiVersion: v1
  kind: PersistentVolumeClaim
  body: {spec: {use: claimSpec}}
  status: {phase?: {any: [Pending, Bound, Bound]}, capacity?: {storage: 1Gi}, accessModes?: [ReadWriteOnce]}
- apiVersion: v1
  kind: Event
  with: [events.k8s.io/v1 Event]
  fieldSelectors: [involvedObject.name=one, reason=Started, type=Warning, source=kubelet]
  body:
    involvedObject: {use: reference}
    reason?: {any: [Started, Stopped]}
    message?: {any: [one, two]}
    type?: {any: [Normal, Warning]}
    count?: {any: [1, 2]}
    source?: {component: kubelet}
    lastTimestamp?: {use: time}
    eventTime!: {use: microTime}
- apiVersion: events.k8s.io/v1
  kind: Event
  with: [v1 Event]
  fieldSelectors: [regarding.name=one, reason=Started, reportingController=example.com/app]
  body:
    regarding: {use: reference}
    eventTime: {use: microTime}
    action: {any: [Start], rare: [""]}
    reason: {any: [Started], rare: [Stopped]}
    type: {any: [Normal], rare: [Other]}
    reportingController: example.com/app
    reportingInstance: one
    note?: {any: [one, two]}
    series?: {count: {any: [2, 3], rare: [1]}, lastObservedTime: {use: microTime}}
    deprecatedCount!: 1
- apiVersion: apps/v1
  kind: Deployment
  subresources: [scale]
  body:
    spec:
      replicas?: {use: count}
      selector: {use: selector}
      template: {use: template}
      paused?: {any: [true, false]}
      minReadySeconds?: {any: [0, 5], rare: [700]}
      strategy?:
        any: [{type: Recreate}, {type?: RollingUpdate, rollingUpdate: {maxSurge?: {any: [1, 50%], rare: [0]}, maxUnavailable?: {use: share}}}]
        rare: [{type: Other}]
  status:
    replicas: {any: [3, 4], rare: [0]}
    readyReplicas?: {use: count}
    updatedReplicas?: {use: count}
    availableReplicas!: 2
    observedGeneration?: {use: count}
    collisionCount!: {use: count}
    conditions?: {use: conditions}
- apiVersion: apps/v1
  kind: ReplicaSet
  subresources: [scale]
  body: {spec: {replicas?: {use: count}, selector: {use: selector}, template: {use: template}}}
  status: {replicas: {any: [3, 4], rare: [0]}, readyReplicas?: {use: count}, fullyLabeledReplicas?: {use: count}}
- apiVersion: apps/v1
  kind: StatefulSet
  subresources: [scale]
  body:
    spec:
      replicas?: {use: count}
      selector: {use: selector}
      template: {use: template}
      serviceName?: {any: [web], rare: [db, Not_Valid]}
      podManagementPolicy!: {any: [Parallel, Other]}
      updateStrategy?: {any: [{type: OnDelete}, {type: RollingUpdate}, {rollingUpdate: {partition?: {use: count}}}]}
      persistentVolumeClaimRetentionPolicy?: {whenDeleted: {any: [Delete, Retain], rare: [Other]}}
      volumeClaimTemplates?: [{metadata: {name: data}, spec: {use: claimSpec}}]
  status: {replicas: {any: [3, 4], rare: [0]}, readyReplicas?: {use: count}, currentRevision?: one, availableReplicas!: 2}
- apiVersion: apps/v1
  kind: DaemonSet
  body:
    spec:
      selector: {use: selector}
      template: {use: template}
      minReadySeconds?: {use: count}
      updateStrategy?: {any: [{type: OnDelete}, {rollingUpdate: {maxUnavailable: {any: [1, 25%], rare: [0, 150%]}, maxSurge!: 1}}]}
  status: {numberReady?: {use: count}, desiredNumberScheduled?: {use: count}, observedGeneration?: {use: count}}
- apiVersion: batch/v1
  kind: Job
  fieldSelectors: [status.successful=1]
  body: {spec: {use: jobSpec}}
  status:
    any:
      - {active?: {use: count}, ready!: 2, failed?: {use: count}, succeeded?: {use: count}, startTime?: {use: time}}
      - succeeded: 3
        startTime: "2020-01-01T00:00:00Z"
        completionTime: {use: time}
        conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]
      - {startTime?: "2020-01-01T00:00:00Z", conditions: {some: [{type: FailureTarget, status: "True"}, {type: Failed, status: "True"}]}}
- apiVersion: batch/v1
  kind: CronJob
  body:
    spec:
      schedule: {any: ["*/5 * * * *", "@daily", "0 9 * jan mon-fri"], rare: ["", "* * *", "61 * * * *", "@never", "a * * * *"]}
      concurrencyPolicy?: {any: [Forbid, Replace], rare: [Other]}
      suspend?: {any: [true, false]}
      successfulJobsHistoryLimit?: {use: count}
      jobTemplate: {spec: {use: jobSpec}}
  status: {lastScheduleTime?: {use: time}, active?: {some: [{kind: Job, name: one}, {kind: Job, name: two}]}}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  body:
    spec:
      any:
        - {minAvailable: {use: share}, selector: {matchLabels: {case: "yes"}}, maxUnavailable!: 1}
        - {maxUnavailable: {use: share}, selector?: {any: [{}, {matchLabels: {tier: a}}]}, unhealthyPodEvictionPolicy?: {any: [AlwaysAllow], rare: [Other]}}
  status:
    observedGeneration: {any: [100, 100, 0]}
    disruptionsAllowed: {use: count}
    currentHealthy: {use: count}
    desiredHealthy: {use: count}
    expectedPods: 3
    conditions?: {use: conditions}
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  body:
    spec?:
      holderIdentity?: {any: [one, two, ""]}
      leaseDurationSeconds?: {any: [15, 30], rare: [0]}
      renewTime?: {use: microTime}
      leaseTransitions?: {use: count}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  body: {rules?: {use: rules}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  clusterScoped: true
  body: {rules?: {use: rules}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  body:
    roleRef: {apiGroup?: rbac.authorization.k8s.io, kind: {any: [Role, ClusterRole], rare: [Other]}, name: {any: [limited], rare: [absent, ""]}}
    subjects?: {use: subjects}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  clusterScoped: true
  body:
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {any: [ClusterRole], rare: [Role]}, name: {any: [limited], rare: [absent]}}
    subjects?: {use: subjects}
- apiVersion: example.com/v1
  kind: Widget
  subresources: [scale]
  fieldSelectors: [spec.mode=Fast, spec.size=3, spec.host=web]
  body: {spec: {use: widgetSpec}}
  status: {use: widgetStatus}
# The looser version writes what the stricter one only keeps.
- apiVersion: example.com/v1
  kind: Widget
  subresources: [scale]
  with: [example.com/v1beta1 Widget]
  body: {spec: {use: widgetSpec}}
  status: {use: widgetStatus}
- apiVersion: example.com/v1beta1
  kind: Widget
  with: [example.com/v1 Widget]
  body: {spec: {size: {any: [0, 3, 20]}, mode?: {any: [Fast, Idle]}, host?: {any: [web, Web]}, old?: text}}
- apiVersion: example.com/v1
  kind: Gadget
  clusterScoped: true
  body:
    spec?: {color?: {any: [red, blue]}, parts?: {one?: {count?: {use: count}}, two?: {}}}
    status?: {ready: {any: [true, false]}}
- apiVersion: example.com/v1
  kind: Blob
  body:
    spec?: {any: [{a?: {any: [1, text, {b: 1}, {c: {d: 2}}, [1, 2]]}, list?: {some: [{name: a}, {name: b}]}}]}
    other?: {any: [1, {a: b}]}
  status: {seen?: {any: [1, 2]}, nested?: {a?: 1, b?: 2}}
- apiVersion: example.com/v1
  kind: Formula
  plain: {}
  body:
    spec:
      text: {any: [abc, ABC, " b2b ", "12", "äbç"]}
      words: {some: [a, b, c]}
      numbers: {any: [[1, 2], [2, 1, 2], [4]]}
      count: {any: [0, 3, 4, -1]}
      ratio: {any: [2, 2.5, 3.5]}
      labels: {a?: {any: [x, z]}, b?: z}
      maybe?: {any: [here, none]}
      x-y: {any: [1, 2]}
      namespace: {any: [a, b]}
      port: {any: [80, 81, http]}
      amount: {any: ["2", 500m, 2Gi]}
      address: {any: [127.0.0.1, "::1", 127.0.0.0/8, nowhere]}
      link: {any: ["https://localhost:8443/a?b=c", "http://localhost", nowhere]}
      when: {use: time}
      period: {any: [30s, 1h30m]}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  clusterScoped: true
  body:
    spec:
      group: test.example.com
      scope: {any: [Namespaced], rare: [Cluster, Other]}
      names:
        plural: $plural
        kind: {any: [One, Two], rare: [Not_Valid]}
        shortNames?: {some: [one, short]}
        categories?: [all]
      versions:
        any:
          - [{name: v1, served: true, storage: {any: [true], rare: [false]}, schema: {openAPIV3Schema: {use: schema}}, subresources?: {status: {}}}]
          - - {name: v1, served: {any: [true, false]}, storage: false, schema: {openAPIV3Schema: {use: schema}}}
            - {name: {any: [v2], rare: [v1, V2]}, served: true, storage: true, schema: {openAPIV3Schema: {use: schema}}}
