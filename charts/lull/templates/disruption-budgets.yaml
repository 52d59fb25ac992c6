{{- if .Values.podDisruptionBudget.enabled }}
{{- range list "controller" "webhook" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "lull.metadata" (list $ (print "lull-" .)) | nindent 2 }}
spec:
  # Not minAvailable, which over a single replica would block a node's drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "lull.selector" . | nindent 6 }}
{{- end }}
{{- end }}
