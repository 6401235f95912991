# The rights that the tests make the operator need. `manifests` prints them as roles.
# To write this file anew: FLEETWATCH_UPDATE_RBAC=1 cargo test
ownNamespace:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
members:
  everyNamespace:
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch, delete]}
