# A Prometheus-compatible server that scrapes the others, by both of the usual roles. No Service leads to it, so it stays awake.
apiVersion: v1
kind: ConfigMap
metadata:
  name: monitoring
data:
  scrape.yaml: |
    global: {scrape_interval: 4s}
    scrape_configs:
      - job_name: pods
        kubernetes_sd_configs: [{role: pod, namespaces: {own_namespace: true}}]
        relabel_configs:
          - {action: keep, source_labels: [__meta_kubernetes_pod_label_app], regex: web}
      - job_name: services
        kubernetes_sd_configs: [{role: endpointslice, namespaces: {own_namespace: true}}]
        relabel_configs:
          - {action: keep, source_labels: [__meta_kubernetes_endpointslice_port_name], regex: http|http-metrics}
          - {source_labels: [__meta_kubernetes_service_name], target_label: service}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: monitoring
spec:
  selector:
    matchLabels: {app: monitoring}
  template:
    metadata:
      labels: {app: monitoring}
    spec:
      serviceAccountName: monitoring
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: victoriametrics/victoria-metrics:v1.79.5
          args: [-promscrape.config=/config/scrape.yaml, -promscrape.kubernetesSDCheckInterval=2s, -storageDataPath=/tmp/metrics]
          ports: [{name: api, containerPort: 8428}]
          volumeMounts: [{name: config, mountPath: /config}, {name: tmp, mountPath: /tmp}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumes:
        - {name: config, configMap: {name: monitoring}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: monitoring
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: monitoring
rules:
  - {apiGroups: [""], resources: [pods, services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: monitoring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: monitoring}
subjects: [{kind: ServiceAccount, name: monitoring}]
