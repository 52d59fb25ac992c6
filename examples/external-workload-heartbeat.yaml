# A VM that runs lull-agent, with credentials that can write its own heartbeat and nothing else.
apiVersion: v1
kind: Service
metadata:
  name: billing
spec:
  selector: {app: billing}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: lull.dev/v1alpha1
kind: ExternalWorkload
metadata:
  name: billing-1
  labels: {app: billing}
spec:
  addresses: [192.168.7.2]
  ports: [{name: http, port: 8080}]
  heartbeat: {periodSeconds: 10}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: billing-1
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: billing-1
rules:
  - apiGroups: [lull.dev]
    resources: [externalworkloads/status]
    resourceNames: [billing-1]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: billing-1
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: billing-1}
subjects: [{kind: ServiceAccount, name: billing-1}]
