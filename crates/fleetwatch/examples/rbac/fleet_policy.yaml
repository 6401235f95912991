# The rights that the tests make the operator need. `manifests` prints them as roles.
# To write this file anew: FLEETWATCH_UPDATE_RBAC=1 cargo test
cluster:
  - {apiGroups: [example.com], resources: [agentpolicies], verbs: [get, list, watch, patch]}
  - {apiGroups: [example.com], resources: [agentpolicies/status], verbs: [patch]}
ownNamespace:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch, delete]}
namespaces:
  default:
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
members:
  cluster:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  namespaces:
    kube-system:
      - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch, create, patch, delete]}
