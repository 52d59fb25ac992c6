apiVersion: v1
kind: Pod
metadata:
  annotations:
    lull.dev/skipped: its container app uses port 15961, and the sidecar needs 15959
      to 15961; move that port
    lull.dev/target: Deployment/web
  generateName: web-abc-
  labels:
    app: web
  ownerReferences:
  - apiVersion: apps/v1
    controller: true
    kind: ReplicaSet
    name: web-abc
    uid: rs
spec:
  containers:
  - image: app
    name: app
    ports:
    - containerPort: 15961
