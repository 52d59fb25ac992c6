# PostgreSQL, shaped as the popular charts shape it: a StatefulSet, exec probes over loopback, and a headless Service
# beside the usual one.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres-headless
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgresql
          image: postgres:18
          command:
            - sh
            - -ec
            - |
              if [ ! -e "$PGDATA/PG_VERSION" ]; then
                echo "$POSTGRES_PASSWORD" >/tmp/password
                initdb --username=postgres --pwfile=/tmp/password --auth=scram-sha-256
                echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
              fi
              exec postgres -c listen_addresses='*' -c unix_socket_directories=/tmp
          env:
            - {name: PGDATA, value: /data/postgres}
            - {name: POSTGRES_PASSWORD, valueFrom: {secretKeyRef: {name: postgres, key: password}}}
          ports: [{name: tcp-postgresql, containerPort: 5432}]
          readinessProbe:
            exec: {command: [sh, -c, exec pg_isready -U postgres -h 127.0.0.1 -p 5432]}
            initialDelaySeconds: 5
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          livenessProbe:
            exec: {command: [sh, -c, exec pg_isready -U postgres -h 127.0.0.1 -p 5432]}
            initialDelaySeconds: 30
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {requests: {cpu: 20m, memory: 128Mi}}
          volumeMounts: [{name: data, mountPath: /data}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Secret
metadata:
  name: postgres
stringData: {password: only-an-example}
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app: postgres}
  ports: [{name: tcp-postgresql, port: 5432, targetPort: tcp-postgresql}]
---
apiVersion: v1
kind: Service
metadata:
  name: postgres-headless
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: postgres}
  ports: [{name: tcp-postgresql, port: 5432, targetPort: tcp-postgresql}]
