# The chart's values in the end-to-end tests, the benchmarks and the soak.
openshift:
  enabled: true
externalWorkloads:
  enabled: true
  allowedCIDRs: [192.168.7.0/24]
extraKinds:
  - {group: test.lull.dev, version: v1, kind: Widget, resource: widgets}
