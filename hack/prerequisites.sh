#!/usr/bin/env bash
# prerequisites.sh PROGRAM... names each one that is missing, before anything slow begins.
set -euo pipefail
declare -A how=(
  [go]='install Go 1.26'
  [gcc]='the race detector needs it: apt-get install gcc libc6-dev'
  [git]='apt-get install git'
  [micromamba]='it fetches Kubernetes and Helm from conda-forge; install it and put it on PATH'
)
status=0
for program in "$@"; do
  command -v "$program" >/dev/null || { echo "missing: $program (${how[$program]})" >&2; status=1; }
done
exit $status
