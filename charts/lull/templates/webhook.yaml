{{- $webhook := .Values.webhook }}
{{- $metrics := ternary (add $webhook.port 1) 8080 $webhook.hostNetwork }}
{{- /* The canary needs a number that is not the controller's. */}}
{{- $health := ternary (add $metrics 1) (ternary 8083 8082 (eq (int $webhook.port) 8082)) $webhook.hostNetwork }}
{{- $sidecar := merge (dict "image" (include "lull.sidecarImage" .) "pullPolicy" .Values.image.pullPolicy) .Values.sidecar }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lull.metadata" (list . "lull-webhook") | nindent 2 }}
    app.kubernetes.io/component: webhook
spec:
  replicas: {{ $webhook.replicas }}
  # A replica counts only once the Service leads to it, so pods created after `helm --wait` are injected.
  minReadySeconds: 2
  strategy:
    {{- /* On the host's network a new pod may need the old one's node. */}}
    rollingUpdate: {maxUnavailable: {{ ternary 1 0 $webhook.hostNetwork }}, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "lull.selector" "webhook" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "lull.labels" . | nindent 8 }}
        app.kubernetes.io/component: webhook
      {{- with $webhook.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: lull-webhook
      {{- if $webhook.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- include "lull.podSpec" (list . $webhook) | nindent 6 }}
      {{- include "lull.spread" "webhook" | nindent 6 }}
      containers:
        - name: webhook
          command: [/lull-webhook]
          args:
            {{- include "lull.sharedArgs" . | nindent 12 }}
            - --port={{ $webhook.port }}
            - --metrics-address=:{{ $metrics }}
            - --health-address=:{{ $health }}
            - {{ toJson $sidecar | print "--sidecar=" | quote }}
          ports:
            - {name: https, containerPort: {{ $webhook.port }}}
            - {name: metrics, containerPort: {{ $metrics }}}
            - {name: health, containerPort: {{ $health }}}
          resources:
            {{- toYaml $webhook.resources | nindent 12 }}
          {{- include "lull.container" . | nindent 10 }}
          {{- include "lull.probes" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "lull.metadata" (list . "lull-webhook") | nindent 2 }}
    app.kubernetes.io/component: webhook
spec:
  selector:
    {{- include "lull.selector" "webhook" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 8080, targetPort: metrics}
