# An operator's kind with no scale subresource, which values.yaml lists in patchedKinds.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hibernators.test.lull.dev
spec:
  group: test.lull.dev
  scope: Namespaced
  names: {kind: Hibernator, plural: hibernators}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
