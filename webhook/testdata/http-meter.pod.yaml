apiVersion: v1
kind: Pod
metadata:
  generateName: web-abc-
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-abc, uid: rs, controller: true}]
spec:
  containers:
    - name: app
      image: app
      ports:
        - {name: http, containerPort: 8080}
        - {name: secure, containerPort: 8443}
        - {name: metrics, containerPort: 9090}
      readinessProbe: {httpGet: {port: http, path: /ready}}
      livenessProbe: {tcpSocket: {port: secure}}
      lifecycle: {preStop: {httpGet: {port: http, path: /quit}}}
