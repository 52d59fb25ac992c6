{{- /* docs/reference/security.md gives the reason for each rule, and a test holds it to this file. */}}
{{- range $part := list "controller" "webhook" }}
{{- $name := print "lull-" $part }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "lull.metadata" (list $ $name) | nindent 2 }}
  {{- with and (eq $part "controller") $.Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "lull.clusterMetadata" (list $ $name) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "lull.metadata" (list $ $name) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lull.metadata" (list $ $name) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-tls], verbs: [get, watch, update, delete]}
  {{- if eq $.Values.certs.mode "cert-manager" }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-issued], verbs: [get, watch]}
  - {apiGroups: [cert-manager.io], resources: [certificates], resourceNames: [{{ $name }}], verbs: [get]}
  {{- end }}
  {{- if eq $part "controller" }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [lull-stats-key], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [lull], verbs: [patch]}
  - {apiGroups: [""], resources: [services], verbs: [create, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
  {{- else }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [lull], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [lull-controller], verbs: [get]}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "lull.clusterMetadata" (list . "lull-controller") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods, services], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- if include "lull.placeholders" . }}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  {{- end }}
  - {apiGroups: [""], resources: [configmaps, persistentvolumeclaims, serviceaccounts], verbs: [get]}
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [limitranges], verbs: [list]}
  - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [list, create, patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments/scale, statefulsets/scale], verbs: [get, patch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, patch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies, ingresses, ingressclasses], verbs: [list, watch]}
  - {apiGroups: [elbv2.k8s.aws], resources: [targetgroupbindings], verbs: [list, watch]}
  - {apiGroups: [route.openshift.io], resources: [routes], verbs: [list, watch]}
  - {apiGroups: [networking.istio.io], resources: [destinationrules], verbs: [list, watch]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, referencegrants, gateways, gatewayclasses], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch, create, update, patch, delete]}
  # OpenShift asks for this of whoever lists a pod's address in a slice.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices/restricted], verbs: [create]}
  - {apiGroups: [lull.dev], resources: [sleepers], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [lull.dev], resources: [sleepers/status], verbs: [update, patch]}
  - {apiGroups: [lull.dev], resources: [sleepgroups], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [get, list, watch, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [lull], verbs: [delete]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: [list, watch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch]}
  {{- range .Values.extraKinds }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ .resource }}], verbs: [get, list, watch, patch]}
  - {apiGroups: [{{ quote .group }}], resources: [{{ .resource }}/scale], verbs: [get, patch]}
  {{- end }}
  {{- range include "lull.patchedKinds" . | fromJsonArray }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ .resource }}], verbs: [get, list, watch, patch]}
  {{- $group := .group }}
  {{- range .jobs }}
  - {apiGroups: [{{ quote $group }}], resources: [{{ .resource }}], verbs: [list, watch]}
  {{- end }}
  {{- end }}
  {{- if .Values.externalWorkloads.enabled }}
  - {apiGroups: [lull.dev], resources: [externalworkloads], verbs: [get, list, watch]}
  - {apiGroups: [lull.dev], resources: [externalworkloads/status], verbs: [patch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [get, list, watch]}
  {{- end }}
  {{- if .Values.openshift.enabled }}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [endpoints], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [patch]}
  - {apiGroups: [""], resources: [replicationcontrollers/scale], verbs: [get, patch]}
  - {apiGroups: [apps], resources: [replicasets/scale], verbs: [get, patch]}
  - {apiGroups: [apps.openshift.io], resources: [deploymentconfigs], verbs: [patch]}
  - {apiGroups: [apps.openshift.io], resources: [deploymentconfigs/scale], verbs: [get, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "lull.clusterMetadata" (list . "lull-webhook") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [services, limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, patch]}
  {{- if .Values.admissionPolicy.enabled }}
  # Only with the policy that confines it to dry runs.
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  {{- end }}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
  - {apiGroups: [lull.dev], resources: [sleepers], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, replicasets], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, create]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices/restricted], verbs: [create]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [lull]
    verbs: [get, watch{{ if eq .Values.certs.mode "self" }}, patch{{ end }}]
  {{- range .Values.extraKinds }}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [{{ .resource }}.{{ .group }}], verbs: [list]}
  {{- end }}
  {{- range include "lull.patchedKinds" . | fromJsonArray | concat .Values.extraKinds }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ .resource }}], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "lull.clusterMetadata" (list . "lull-view") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [lull.dev], resources: [sleepers, sleepgroups, externalworkloads], verbs: [get, list, watch]}
---
# Not for editors: an ExternalWorkload sends a Service's traffic out of the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "lull.clusterMetadata" (list . "lull-admin") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [lull.dev], resources: [externalworkloads], verbs: [create, update, patch, delete]}
  - {apiGroups: [lull.dev], resources: [externalworkloads/status], verbs: [patch]}
---
# kubectl lull reads the chart's defaults here. The ConfigMap holds nothing secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lull.metadata" (list . "lull-public") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [lull], verbs: [get]}
{{- $readers := .Values.configReaders }}
{{- if contains "-gke." .Capabilities.KubeVersion.Version }}
{{- /* GKE can refuse a binding to that group. */}}
{{- $readers = without $readers "system:authenticated" }}
{{- end }}
{{- if $readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "lull.metadata" (list . "lull-public") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lull-public}
subjects:
  {{- range $readers }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
{{- end }}
