{{- if eq .Values.certs.mode "cert-manager" }}
{{- $issuer := .Values.certs.issuerRef | default (dict "kind" "Issuer" "name" "lull-ca") }}
{{- $secrets := list "lull-controller-issued" "lull-webhook-issued" }}
{{- if not .Values.certs.issuerRef }}
{{- $secrets = append $secrets "lull-ca" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "lull.metadata" (list . "lull-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "lull.metadata" (list . "lull-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: Lull CA
  secretName: lull-ca
  # cert-manager does not reissue what a CA signed, so the CA is renewed well before the last of those expires.
  duration: 87600h
  renewBefore: 43800h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: lull-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "lull.metadata" (list . "lull-ca") | nindent 2 }}
spec:
  ca: {secretName: lull-ca}
{{- end }}
{{- range $name, $host := dict "lull-controller" "controller.lull.dev" "lull-webhook" (printf "lull-webhook.%s.svc" .Release.Namespace) }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "lull.metadata" (list $ $name) | nindent 2 }}
spec:
  secretName: {{ $name }}-issued
  dnsNames: [{{ $host }}]
  duration: {{ $.Values.certs.lifetime }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- range $secrets }}
---
# cert-manager fills this in. It belongs to the release because cert-manager would leave it behind.
apiVersion: v1
kind: Secret
metadata:
  {{- include "lull.metadata" (list $ .) | nindent 2 }}
{{- end }}
{{- end }}
