# From 0 to 20 pods by exact request counts, and never asleep in office hours.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  annotations:
    lull.dev/max-scale: "20"
    lull.dev/target: "10"
    lull.dev/meter: http
    lull.dev/awake-during: Mon-Fri 08:00-19:00 Europe/Berlin
spec:
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: app
          image: registry.example/app:1
          ports: [{name: http, containerPort: 8080}]
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app: api}
  ports: [{name: http, port: 80, targetPort: http}] # the http meter needs a name here
