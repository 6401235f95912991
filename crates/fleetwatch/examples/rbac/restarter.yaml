# The rights that the tests make the operator need. `manifests` prints them as roles.
# To write this file anew: FLEETWATCH_UPDATE_RBAC=1 cargo test
everyNamespace:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
