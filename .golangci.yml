version: "2"
run:
  build-tags: [e2e, bench, soak]
linters:
  default: standard
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
