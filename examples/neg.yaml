# A workload behind a Google Cloud load balancer. It needs the chart's neg.enabled.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: site
  annotations:
    lull.dev/meter: http # tells the load balancer's health checks from its clients
    lull.dev/neg-readiness-gate: "true"
spec:
  selector:
    matchLabels: {app: site}
  template:
    metadata:
      labels: {app: site}
    spec:
      containers:
        - name: app
          image: registry.example/app:1
          ports: [{name: http, containerPort: 8080}]
          lifecycle:
            preStop: {sleep: {seconds: 20}} # outlive the detach
---
apiVersion: v1
kind: Service
metadata:
  name: site
  annotations:
    lull.dev/neg: '{"exposed_ports":{"80":{"name":"site"}}}'
spec:
  selector: {app: site}
  ports: [{name: http, port: 80, targetPort: http}]
