# Stops injection and sleep, wakes everything and cleans up, while the controller still runs.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "lull.metadata" (list . "lull-uninstall") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        {{- include "lull.selector" "uninstall" | nindent 8 }}
      {{- with .Values.controller.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: lull-controller
      {{- include "lull.podSpec" (list . (omit .Values.controller "affinity")) | nindent 6 }}
      containers:
        - name: uninstall
          command: [/lull-controller, uninstall]
          args:
            {{- include "lull.controllerArgs" . | nindent 12 }}
          resources:
            {{- toYaml .Values.controller.resources | nindent 12 }}
          {{- include "lull.container" . | nindent 10 }}
          {{- include "lull.plainProbes" . | nindent 10 }}
