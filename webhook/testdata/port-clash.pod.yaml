apiVersion: v1
kind: Pod
metadata:
  generateName: web-abc-
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-abc, uid: rs, controller: true}]
spec:
  containers:
    - {name: app, image: app, ports: [{containerPort: 15961}]}
