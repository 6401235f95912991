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
                    replicas:
                      type: integer
                      format: int32
                      x-kubernetes-validations:
                        - {rule: "!oldSelf.hasValue() || oldSelf.value() != 4 || self > oldSelf.orValue(0) - 4", optionalOldSelf: true}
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
# Each rule is true for some objects, so the causes in a refusal show what the interpreter made of all of them.
- - /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  - metadata: {name: formulas.example.com}
    spec:
      group: example.com
      scope: Namespaced
      names: {kind: Formula, plural: formulas}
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
                  required: [text, words, numbers, count, ratio, labels, x-y, namespace, port, amount, address, link, when, period]
                  properties:
                    text: &text {type: string, maxLength: 40}
                    words: {type: array, maxItems: 4, items: *text}
                    numbers: {type: array, minItems: 1, maxItems: 4, items: {type: integer}}
                    count: {type: integer}
                    ratio: {type: number}
                    labels: {type: object, maxProperties: 4, additionalProperties: *text}
                    maybe: *text
                    x-y: {type: integer}
                    namespace: *text
                    port: {x-kubernetes-int-or-string: true}
                    amount: *text
                    address: *text
                    link: *text
                    when: {type: string, format: date-time}
                    period: *text
                  x-kubernetes-validations:
                    - rule: "self.text.size() > 3"
                    - rule: "size(self.words) == 2"
                    - rule: "self.text.startsWith('a') || self.text.endsWith('c')"
                    - rule: "self.text.contains('b') && self.text.matches('^[a-z]+$')"
                    - rule: "self.text.lowerAscii() == self.text"
                    - rule: "self.text.upperAscii() != 'ABC'"
                    - rule: "self.text.trim() == self.text"
                    - rule: "self.text.indexOf('b') == 1"
                    - rule: "self.text.lastIndexOf('b') < 2"
                    - rule: "self.text.charAt(0) == 'a'"
                    - rule: "self.text.substring(1) == 'bc'"
                    - rule: "self.text.replace('b', 'x') == 'axc'"
                    - rule: "self.text.split('b').size() == 2"
                    - rule: "self.text.find('[0-9]+') == ''"
                    - rule: "self.text.findAll('[a-z]').size() == 3"
                    - rule: "self.words.join(',') == 'a,b'"
                    - rule: "self.words.isSorted()"
                    - rule: "self.words.indexOf('b') == 1"
                    - rule: "self.words.exists(word, word == 'a')"
                    - rule: "self.words.exists_one(word, word.size() == 1)"
                    - rule: "self.words.filter(word, word != 'a').map(word, word + '!') == ['b!']"
                    - rule: "'a' in self.words"
                    - rule: "sets.contains(self.words, ['a'])"
                    - rule: "sets.intersects(self.words, ['c'])"
                    - rule: "sets.equivalent(self.words, ['b', 'a'])"
                    - rule: "self.numbers.sum() > 3"
                    - rule: "self.numbers.min() == 1 && self.numbers.max() < 3"
                    - rule: "self.count % 2 == 0 ? self.count / 2 > 1 : -self.count < 0"
                    - rule: "10 / self.count > 2"
                    - rule: "double(self.count) < self.ratio"
                    - rule: "self.count < self.ratio"
                    - rule: "int(self.ratio) == 2"
                    - rule: "uint(self.numbers[0]) == 1u"
                    - rule: "string(self.count) == '4'"
                    - rule: "bytes(self.text).size() == 3"
                    - rule: "self.labels.all(key, self.labels[key] != 'x')"
                    - rule: "'a' in self.labels"
                    - rule: "has(self.labels.a)"
                    - rule: "self.maybe == 'here'"
                    - rule: "self.x__dash__y == 1"
                    - rule: "self.__namespace__ == 'a'"
                    - rule: "self.port == 80"
                    - rule: "quantity(self.amount).isGreaterThan(quantity('1Gi'))"
                    - rule: "quantity(self.amount).isLessThan(quantity('1'))"
                    - rule: "quantity(self.amount).add(quantity('1')).compareTo(quantity('3')) == 0"
                    - rule: "quantity(self.amount).sub(quantity('1')).asApproximateFloat() > 0.0"
                    - rule: "quantity(self.amount).isInteger() && quantity(self.amount).asInteger() == 2"
                    - rule: "isQuantity(self.text)"
                    - rule: "isIP(self.address)"
                    - rule: "isIP(self.address) && ip(self.address).family() == 4"
                    - rule: "isIP(self.address) && ip(self.address).isLoopback()"
                    - rule: "isIP(self.address) && (ip(self.address).isUnspecified() || ip(self.address).isGlobalUnicast())"
                    - rule: "isIP(self.address) && (ip(self.address).isLinkLocalUnicast() || ip(self.address).isLinkLocalMulticast())"
                    - rule: "isIP(self.address) && cidr('127.0.0.0/8').containsIP(self.address)"
                    - rule: "isCIDR(self.address) && cidr(self.address).prefixLength() == 8"
                    - rule: "isCIDR(self.address) && cidr('127.0.0.0/8').containsCIDR(self.address)"
                    - rule: "isURL(self.link)"
                    - rule: "isURL(self.link) && url(self.link).getScheme() == 'https'"
                    - rule: "isURL(self.link) && url(self.link).getHostname() == 'localhost' && url(self.link).getPort() == '8443'"
                    - rule: "isURL(self.link) && url(self.link).getHost() == 'localhost'"
                    - rule: "isURL(self.link) && url(self.link).getEscapedPath() == '/a'"
                    - rule: "isURL(self.link) && url(self.link).getQuery().size() == 1"
                    - rule: "self.when < timestamp('2020-03-01T00:00:00Z')"
                    - rule: "self.when + duration('24h') > timestamp('2020-06-02T00:00:00Z')"
                    - rule: "self.when.getFullYear() == 2020 && self.when.getMonth() == 5"
                    - rule: "self.when.getHours() == 10 || self.when.getMinutes() + self.when.getSeconds() + self.when.getMilliseconds() > 0"
                    - rule: "self.when.getDate() + self.when.getDayOfMonth() + self.when.getDayOfWeek() + self.when.getDayOfYear() == 4"
                    - rule: "duration(self.period) > duration('1m')"
