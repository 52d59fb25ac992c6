apiVersion: v1
kind: Pod
metadata:
  generateName: web-abc-
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-abc, uid: rs, controller: true}]
spec:
  fieldOfALaterRelease: kept
  containers:
    - name: app
      image: app
      alsoUnknown: {kept: true}
      ports: [{name: http, containerPort: 8080}]
      resources: {}
