apiVersion: v1
kind: Pod
metadata:
  generateName: web-abc-
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-abc, uid: rs, controller: true}]
  annotations: {kubectl.kubernetes.io/default-container: worker}
spec:
  securityContext: {runAsUser: 0}
  readinessGates: [{conditionType: example.com/ready}]
  imagePullSecrets: [{name: own}]
  initContainers:
    - {name: migrate, image: app}
    - name: native
      image: app
      restartPolicy: Always
      startupProbe: {grpc: {port: 9000, service: health}}
  containers:
    - name: app
      image: app
      ports: [{name: http, containerPort: 8080}, {name: dns, containerPort: 53, protocol: UDP}]
      readinessProbe:
        httpGet: {port: http, path: "/ready?$(HOME)", scheme: HTTPS, httpHeaders: [{name: Host, value: web}]}
        initialDelaySeconds: 3
      livenessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
    - name: worker
      image: app
      lifecycle: {preStop: {exec: {command: [stop]}}}
      readinessProbe: {exec: {command: [check]}}
