# The rights that the tests make the operator need. `manifests` prints them as roles.
# To write this file anew: FLEETWATCH_UPDATE_RBAC=1 cargo test
everyNamespace:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [example.com], resources: [gadgets], verbs: [get, list, watch]}
  - {apiGroups: [example.com], resources: [gadgets/finalizers], verbs: [update]}
  - {apiGroups: [example.com], resources: [gadgets/status], verbs: [patch]}
