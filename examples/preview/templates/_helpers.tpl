{{/* Takes a name. It is the start of a workload's spec, down to its pod's. */}}
{{- define "preview.spec" -}}
selector:
  matchLabels: {app: {{ . }}}
template:
  metadata:
    labels: {app: {{ . }}}
  spec:
    {{- include "preview.pod" . | nindent 4 }}
{{- end }}

{{- define "preview.pod" -}}
enableServiceLinks: false
securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: {type: RuntimeDefault}}
{{- end }}

{{- define "preview.restricted" -}}
securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "preview.password" -}}
{name: PGPASSWORD, valueFrom: {secretKeyRef: {name: postgres, key: password}}}
{{- end }}

{{/* Takes the root and the program's role. */}}
{{- define "preview.app" -}}
- name: {{ last . }}
  image: {{ (first .).Values.images.app }}
  command: [/notes, {{ last . }}]
  env:
    - {{ include "preview.password" . }}
    - {name: DATABASE_URL, value: "postgres://postgres@postgres/postgres"}
    - {name: REDIS_URL, value: "redis://redis"}
    - {name: FORGE_URL, value: "http://gitea/api/healthz"}
    - {name: DNS_SERVER, value: "dns:53"}
  resources: {requests: {cpu: 10m, memory: 32Mi}}
  {{ include "preview.restricted" . }}
{{- end }}

{{/* Takes a database's name and port. As in the popular charts, it has a headless Service beside the usual one. */}}
{{- define "preview.databaseServices" -}}
{{- range $suffix := list "" "-headless" }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ first $ }}{{ $suffix }}}
spec:
  {{- if $suffix }}
  clusterIP: None
  {{- end }}
  selector: {app: {{ first $ }}}
  ports: [{name: tcp, port: {{ last $ }}, targetPort: tcp}]
{{- end }}
{{- end }}

{{- define "preview.claim" -}}
volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 1Gi}}
{{- end }}
