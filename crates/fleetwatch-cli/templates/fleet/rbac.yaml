# The rights that the tests make the operator need. `manifests` prints them as roles.
# To write this file anew: FLEETWATCH_UPDATE_RBAC=1 cargo test
everyNamespace:
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [example.com], resources: [gadgets], verbs: [get, list, watch, patch]}
  - {apiGroups: [example.com], resources: [gadgets/status], verbs: [patch]}
ownNamespace:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch, delete]}
members:
  everyNamespace:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
