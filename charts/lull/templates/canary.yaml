# The controller's and the webhook's health ports differ in number. A network that cannot serve this Service could not serve one
# with the activator in it.
apiVersion: v1
kind: Service
metadata:
  {{- include "lull.metadata" (list . "lull-canary") | nindent 2 }}
spec:
  selector:
    app.kubernetes.io/name: lull
  ports:
    - {name: health, port: 80, targetPort: health}
