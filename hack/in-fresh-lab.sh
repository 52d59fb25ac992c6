#!/usr/bin/env bash
# in-fresh-lab.sh SUITE [GO TEST FLAG...] runs ./test/SUITE, under the build tag SUITE, in a new lab with Lull
# installed. KEEP=1 leaves the lab up afterwards.
set -euo pipefail
cd "$(dirname "$0")/.."
suite=$1
shift
export LAB=${LAB:-$suite}

test/lab/lab down
[[ -n ${KEEP:-} ]] || trap 'test/lab/lab down' EXIT
test/lab/lab up
hack/install.sh --set controller.pprof=true
go test -tags "$suite" -exec "$PWD/test/lab/lab in" "./test/$suite" -count=1 -v -timeout=3h "$@"
