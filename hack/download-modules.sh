#!/usr/bin/env bash
# download-modules.sh COMMIT fills Go's cache with that commit's modules. A test builds the commit inside a lab, which has no route out.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
git archive --end-of-options "$1" go.mod go.sum | tar --extract --directory "$work"
go -C "$work" mod download
