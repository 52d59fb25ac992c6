# The presets of patchedKinds. Each follows its operator's documentation; none has been run against that operator.
cloudnative-pg:
  group: postgresql.cnpg.io
  version: v1
  kind: Cluster
  resource: clusters
  sleep: {metadata: {annotations: {cnpg.io/hibernation: "on"}}}
  wake: {metadata: {annotations: {cnpg.io/hibernation: "off"}}}
zalando-postgres:
  group: acid.zalan.do
  version: v1
  kind: postgresql
  resource: postgresqls
  sleep: {spec: {numberOfInstances: 0}}
  wake: {spec: {numberOfInstances: $previous}}
  runs: {kind: StatefulSet}
keda:
  group: keda.sh
  version: v1alpha1
  kind: ScaledObject
  resource: scaledobjects
  sleep: {metadata: {annotations: {autoscaling.keda.sh/paused-replicas: "0"}}}
  wake: {metadata: {annotations: {autoscaling.keda.sh/paused-replicas: null}}}
  runs: {kind: Deployment, nameField: spec.scaleTargetRef.name}
agent-sandbox:
  group: agents.x-k8s.io
  version: v1beta1
  kind: Sandbox
  resource: sandboxes
  sleep: {spec: {operatingMode: Suspended}}
  wake: {spec: {operatingMode: Running}}
