# The rights that the tests make the operator need. `manifests` prints them as roles.
# To write this file anew: FLEETWATCH_UPDATE_RBAC=1 cargo test
cluster:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [databases.example.com], verbs: [list]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions/status], resourceNames: [databases.example.com], verbs: [patch]}
everyNamespace:
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [example.com], resources: [databases], verbs: [get, list, watch, patch]}
  - {apiGroups: [example.com], resources: [databases/finalizers], verbs: [update]}
  - {apiGroups: [example.com], resources: [databases/status], verbs: [patch]}
