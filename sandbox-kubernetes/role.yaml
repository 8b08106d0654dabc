# All that a client needs, in the Kubernetes namespace where its pods go:
#
#   kubectl -n NAMESPACE apply -f role.yaml
#   kubectl -n NAMESPACE create rolebinding sandbox --role sandbox --user YOU
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandbox
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  # An exec over a WebSocket is a GET, and newer clusters also ask for create.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # The guest is kept in ConfigMaps.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, list, delete]
  # Only for network = "none".
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, list]
