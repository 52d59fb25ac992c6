groups:
  - name: lull
    rules:
      - alert: LullHasNoLeader
        expr: absent(lull_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No controller replica leads. If none runs, sleeping workloads cannot wake.
      - alert: LullWakeTimedOut
        # The second half catches a workload's first timeout, when its series has no earlier value.
        expr: increase(lull_wake_timeouts_total[15m]) > 0 or (lull_wake_timeouts_total > 0 unless lull_wake_timeouts_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload_namespace }}/{{ $labels.workload }} did not wake in time. Its WakeTimedOut Event gives the cause."
      - alert: LullRefusesConnections
        expr: sum by (reason) (rate(lull_refused_connections_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The activator keeps refusing connections: {{ $labels.reason }}."
      - alert: LullCannotJudgeWorkload
        expr: lull_workload_state{reason=~"SidecarMissing|StatsMissing|InvalidSetting|RoutingStalled"} == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.workload_namespace }}/{{ $labels.workload }} stays awake: {{ $labels.reason }}. Run kubectl lull why."
      - alert: LullWebhookFails
        expr: sum(increase(lull_webhook_pods_total{result="error"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Pods were admitted without the sidecar. The webhook's log gives the cause.
      - alert: LullCertificateAtRisk
        expr: lull_certificate_healthy == 0 or lull_certificate_expiry_timestamp_seconds - time() < 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.part }} is not being renewed. That part's log gives the cause."
      - alert: LullNEGSyncFails
        expr: lull_neg_failing > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A Service's network endpoint groups are out of date. Its Events give the cause.
