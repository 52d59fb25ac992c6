apiVersion: v1
kind: Pod
metadata:
  annotations:
    kubectl.kubernetes.io/default-container: app
    lull.dev/ca: the bundle
    lull.dev/controller: 10.96.0.9:9444
    lull.dev/settings: '{"idle-after":"15m","meter":"HTTP"}'
    lull.dev/target: Deployment/web
  generateName: web-abc-
  labels:
    app: web
    lull.dev/injected: "true"
  ownerReferences:
  - apiVersion: apps/v1
    controller: true
    kind: ReplicaSet
    name: web-abc
    uid: rs
spec:
  containers:
  - image: app
    lifecycle:
      preStop:
        httpGet:
          path: /quit
          port: 8080
    livenessProbe:
      tcpSocket:
        port: secure
    name: app
    ports:
    - containerPort: 8080
    - containerPort: 8443
      name: secure
    - containerPort: 9090
      name: metrics
    readinessProbe:
      httpGet:
        path: /ready
        port: 8080
  - command:
    - /lull-sidecar
    env:
    - name: LULL_CONFIG
      value: '{"target":"Deployment/web","containers":[{"name":"app","ports":[{"name":"http","number":8080},{"name":"secure","number":8443},{"name":"metrics","number":9090}],"readiness":{"kind":"http","port":8080,"path":"/ready","periodSeconds":10,"timeoutSeconds":1,"successThreshold":1},"liveness":{"kind":"tcp","port":8443,"periodSeconds":10,"timeoutSeconds":1,"successThreshold":1}}],"proxies":[{"name":"http","listen":15962,"app":8080}],"metering":{"interval":1000000000,"ports":[9090],"portNames":["http","secure"],"healthChecks":{"paths":["/healthz","/livez","/readyz"],"agents":["kube-probe/","googlehc/","elb-healthchecker/","amazon-route53-health-check","envoy/hc","consul
        health check","edge health probe","azure traffic manager endpoint monitor"]},"scrapePorts":[9090],"idleAfter":900000000000}}'
    - name: LULL_POD_NAME
      valueFrom:
        fieldRef:
          fieldPath: metadata.name
    - name: LULL_POD_UID
      valueFrom:
        fieldRef:
          fieldPath: metadata.uid
    - name: LULL_NAMESPACE
      valueFrom:
        fieldRef:
          fieldPath: metadata.namespace
    - name: LULL_POD_IPS
      valueFrom:
        fieldRef:
          fieldPath: status.podIPs
    - name: LULL_HOST_IPS
      valueFrom:
        fieldRef:
          fieldPath: status.hostIPs
    - name: LULL_MEMORY_LIMIT
      valueFrom:
        resourceFieldRef:
          divisor: "0"
          resource: limits.memory
    image: registry.example/lull:1
    imagePullPolicy: IfNotPresent
    lifecycle:
      preStop:
        sleep:
          seconds: 2
    livenessProbe:
      failureThreshold: 3
      httpGet:
        path: /
        port: 15959
      periodSeconds: 3
      terminationGracePeriodSeconds: 1
      timeoutSeconds: 10
    name: lull
    ports:
    - containerPort: 15962
      name: http
      protocol: TCP
    readinessProbe:
      failureThreshold: 1
      periodSeconds: 1
      tcpSocket:
        port: 15961
      timeoutSeconds: 30
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsGroup: 65532
      runAsNonRoot: true
      seccompProfile:
        type: RuntimeDefault
    volumeMounts:
    - mountPath: /var/run/lull
      name: lull
      readOnly: true
    - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      name: lull
      readOnly: true
  imagePullSecrets:
  - name: registry
  terminationGracePeriodSeconds: 32
  volumes:
  - name: lull
    projected:
      defaultMode: 292
      sources:
      - serviceAccountToken:
          audience: lull.dev/controller
          expirationSeconds: 3600
          path: token
      - downwardAPI:
          items:
          - fieldRef:
              fieldPath: metadata.annotations['lull.dev/ca']
            path: ca.crt
          - fieldRef:
              fieldPath: metadata.annotations['lull.dev/controller']
            path: controller
