# Redis, shaped as the popular charts shape it: a StatefulSet, exec probes and an exporter that both call it over loopback,
# a headless Service, and one for metrics.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis-headless
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8
          command: [redis-server, --dir, /data, --appendonly, "yes", --protected-mode, "no"]
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe:
            exec: {command: [sh, -c, 'test "$(redis-cli -h localhost ping)" = PONG']}
            initialDelaySeconds: 20
            periodSeconds: 5
            timeoutSeconds: 2
            failureThreshold: 5
          livenessProbe:
            exec: {command: [sh, -c, 'redis-cli -h localhost ping | grep -qE "PONG|LOADING"']}
            initialDelaySeconds: 20
            periodSeconds: 5
            timeoutSeconds: 6
            failureThreshold: 5
          resources: {requests: {cpu: 20m, memory: 64Mi}}
          volumeMounts: [{name: data, mountPath: /data}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        - name: metrics
          image: oliver006/redis_exporter:v1.45.0
          ports: [{name: metrics, containerPort: 9121}]
          resources: {requests: {cpu: 5m, memory: 16Mi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: redis}
  ports: [{name: tcp-redis, port: 6379, targetPort: redis}]
---
apiVersion: v1
kind: Service
metadata:
  name: redis-headless
spec:
  clusterIP: None
  selector: {app: redis}
  ports: [{name: tcp-redis, port: 6379, targetPort: redis}]
---
apiVersion: v1
kind: Service
metadata:
  name: redis-metrics
spec:
  selector: {app: redis}
  ports: [{name: http-metrics, port: 9121, targetPort: metrics}]
