apiVersion: v2
name: lull
description: Puts idle workloads to sleep, wakes them on the next connection, and sizes them by their traffic.
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy, the preStop sleep action and status.hostIPs are on by default from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [scale-to-zero, autoscaling, idling]
