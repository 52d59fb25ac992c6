version: "2"
run:
  build-tags: [e2e, bench, soak]
linters:
  default: standard
  enable: [forbidigo]
  settings:
    forbidigo:
      forbid:
        - {pattern: ^synctest\.Test$, msg: "use fakeclock.Test, which does not crash the race detector"}
  # Exceptions go here, never in nolint comments. Checkouts share the linter's cache, and it looks for the comment in the
  # checkout that cached the finding, which may be gone.
  exclusions:
    rules:
      # Older releases of oc record an idling there.
      - {path: openshift/.*_test\.go, text: "SA1019: corev1.Endpoints"}
      - {path: test/fakeclock/, linters: [forbidigo]}
      # This error is made of whole sentences.
      - {path: cli/order_follow\.go, text: ST1005}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
