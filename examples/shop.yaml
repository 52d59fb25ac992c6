# A small environment. A request for the front wakes all three at once, and the other two sleep after it.
# The namespace needs the label lull.dev/enabled=true; everything else here is optional.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: front
  annotations:
    lull.dev/depends-on: worker, statefulset/db
    lull.dev/waiting-page: "true"
    lull.dev/ignore-from: monitoring
spec:
  selector:
    matchLabels: {app: front}
  template:
    metadata:
      labels: {app: front}
    spec:
      containers:
        - name: app
          image: registry.example/app:1
          ports: [{name: http, containerPort: 8080}]
          readinessProbe:
            httpGet: {path: /readyz, port: http}
---
apiVersion: v1
kind: Service
metadata:
  name: front
spec:
  selector: {app: front}
  ports: [{name: http, port: 80, targetPort: http}]
---
# No Service leads here, so only depends-on can wake it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  annotations:
    lull.dev/keep-awake: outbound
spec:
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      containers:
        - name: app
          image: registry.example/app:1
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  serviceName: db
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - name: app
          image: registry.example/app:1
          ports: [{name: db, containerPort: 7000}]
---
apiVersion: v1
kind: Service
metadata:
  name: db
spec:
  clusterIP: None
  selector: {app: db}
  ports: [{name: db, port: 7000}]
