# A web app with a pool of connections to each database, and metrics on its serving port. Its source is test/app/notes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: web
          image: registry.example/app:1
          command: [/notes]
          env:
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: postgres, key: password}}}
            - {name: DATABASE_URL, value: "postgres://postgres@postgres/postgres"}
            # A client's timeout must outlast a wake, and Redis's probe has a delay of 20 s.
            - {name: REDIS_URL, value: "redis://redis?read_timeout=1m&dial_timeout=1m"}
          ports: [{name: http, containerPort: 8080}]
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {requests: {cpu: 10m, memory: 32Mi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: http}]
