# Sandboxes have a namespace to themselves, since whoever may make pods in one can read its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: toolserver-sandboxes
  labels:
    # Root in a container is allowed. Privileged pods and the host's folders are not.
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-managers
  namespace: toolserver-sandboxes
spec:
  podSelector: {}
  # With no egress rule a sandbox opens no connection. Its egress rides on the managers' own.
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: toolserver}
          podSelector:
            matchLabels: {app.kubernetes.io/name: toolserver-manager}
      ports:
        - port: 31942
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: manager
  namespace: toolserver-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, watch, create, delete]
  # These two explain a sandbox that did not start.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: manager
  namespace: toolserver-sandboxes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: manager}
subjects:
  - {kind: ServiceAccount, name: manager, namespace: toolserver}
