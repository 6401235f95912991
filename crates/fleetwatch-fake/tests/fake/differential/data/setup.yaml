# What both servers have before each sequence: the path to post to, and the object.
- - /api/v1/namespaces
  - metadata: {name: test}
- - /api/v1/namespaces
  - metadata: {name: test-services}
- - /api/v1/namespaces/default/serviceaccounts
  - metadata: {name: limited}
- - /apis/rbac.authorization.k8s.io/v1/clusterroles
  - metadata: {name: limited}
    rules:
      - {apiGroups: [""], resources: [configmaps, pods, nodes], verbs: [get, list, patch]}
      - {apiGroups: [apps], resources: ["*/status", deployments/scale], verbs: ["*"]}
      - {apiGroups: [example.com], resources: ["*"], resourceNames: [x-a], verbs: [get, list, update, delete]}
      - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, update, patch]}
      - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [update, patch]}
- - /apis/rbac.authorization.k8s.io/v1/clusterrolebindings
  - metadata: {name: limited}
    roleRef: {kind: ClusterRole, name: limited}
    subjects: [{kind: ServiceAccount, namespace: default, name: limited}]
- - /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  - metadata: {name: widgets.example.com}
    spec:
      group: example.com
      scope: Namespaced
      names: {kind: Widget, plural: widgets, shortNames: [wd], categories: [all]}
      versions:
        - name: v1beta1
          served: true
          storage: false
          deprecated: true
          deprecationWarning: this version is deprecated
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec:
                  type: object
                  properties: {size: {type: integer}, mode: {type: string}, host: {type: string}, old: {type: string}}
        - name: v1
          served: true
          storage: true
          subresources:
            status: {}
            scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .status.selector}
          selectableFields: [{jsonPath: .spec.mode}, {jsonPath: .spec.size}]
          schema:
            openAPIV3Schema:
              type: object
              required: [spec]
              properties:
                spec:
                  type: object
                  required: [size]
                  x-kubernetes-validations:
                    - {rule: "!has(self.replicas) || self.replicas <= self.size + 1", message: too many replicas, fieldPath: .replicas}
                    - {rule: "!has(self.tags) || self.tags.all(tag, tag.matches('^[a-d]$'))", reason: FieldValueForbidden}
                  properties:
                    size: {type: integer, minimum: 1, maximum: 10}
                    replicas: {type: integer, format: int32}
                    mode: {type: string, enum: [Fast, Slow], default: Fast}
                    id: {type: string, maxLength: 10, x-kubernetes-validations: [{rule: self == oldSelf, message: the id is immutable}]}
                    host: {type: string, pattern: '^[a-z]+(-\d)?$', minLength: 2, maxLength: 12}
                    ratio: {type: number, minimum: 0, exclusiveMinimum: true}
                    port: {x-kubernetes-int-or-string: true}
                    when: {type: string, format: date-time}
                    maybe: {type: string, nullable: true}
                    range:
                      type: object
                      properties: {min: {type: integer}, max: {type: integer, default: 5}}
                      x-kubernetes-validations: [{rule: self.min <= self.max, messageExpression: "'the minimum is above the ' + 'maximum'"}]
                    tags: {type: array, items: {type: string, maxLength: 5}, maxItems: 4, x-kubernetes-list-type: set}
                    steps: {type: array, items: {type: string}}
                    routes:
                      type: array
                      maxItems: 8
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name, protocol]
                      items:
                        type: object
                        required: [name]
                        properties:
                          name: {type: string}
                          protocol: {type: string, default: TCP}
                          to: {type: string}
                          weight: {type: integer, maximum: 100, multipleOf: 2, x-kubernetes-validations: [{rule: self >= oldSelf}]}
                    limits: {type: object, additionalProperties: {type: integer, minimum: 0}}
                    match: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                    extra: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    source:
                      type: object
                      properties: {url: {type: string}, path: {type: string}}
                      oneOf: [{required: [url]}, {required: [path]}]
                    embedded: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
                status:
                  type: object
                  properties:
                    phase: {type: string, enum: [Ready, Failed]}
                    replicas: {type: integer, minimum: 0}
                    selector: {type: string}
                    conditions:
                      type: array
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [type]
                      items:
                        type: object
                        required: [type, status]
                        properties:
                          type: {type: string}
                          status: {type: string}
                          reason: {type: string}
                          message: {type: string}
                          lastTransitionTime: {type: string, format: date-time}
- - /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  - metadata: {name: gadgets.example.com}
    spec:
      group: example.com
      scope: Cluster
      names: {kind: Gadget, plural: gadgets}
      versions:
        - name: v1
          served: true
          storage: true
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec:
                  type: object
                  default: {}
                  properties:
                    color: {type: string, default: red}
                    parts:
                      type: object
                      additionalProperties: {type: object, properties: {count: {type: integer, default: 1, minimum: 0}}}
                status: {type: object, properties: {ready: {type: boolean}}}
- - /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  - metadata: {name: blobs.example.com}
    spec:
      group: example.com
      scope: Namespaced
      names: {kind: Blob, plural: blobs}
      versions:
        - name: v1
          served: true
          storage: true
          subresources: {status: {}}
          schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
