#!/usr/bin/env bash
# Writes the program and cert-manager's CRDs to dist/certmanager, where the end-to-end tests look for them.
set -euo pipefail
cd "$(dirname "$0")"
out=$PWD/../../dist/certmanager
go build -ldflags '-s -w' -o "$out/" .
module=$(go list -m -f '{{.Dir}}' github.com/cert-manager/cert-manager)
install -D -m 644 -t "$out/crds" "$module"/deploy/crds/cert-manager.io_*.yaml
