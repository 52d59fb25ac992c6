#!/usr/bin/env bash
# Runs every end-to-end test, in fresh labs side by side, and keeps each lab's output in dist/e2e.
#
# The first lab begins with the parallel tests and the third with the serial ones, and each then takes tests that no lab has
# claimed yet. The second has three nodes and nftables, for the core tests. A lab of the oldest Kubernetes then takes its place,
# and lastly a spare one for the serial tests that are left.
# The tests on the emulated node come before all others of the first lab, so that the run never ends by waiting for them.
# A kubelet reports one pod at a time, so on two busy cores more tests at once in a lab would leave it a minute behind.
set -euo pipefail
cd "$(dirname "$0")/.."
out=$PWD/dist/e2e
labs=${LABS:-3}
prefix=${LAB:-e2e}
oldest=1.30
timeout=40m
[[ -z ${LONG:-} ]] || timeout=150m
((labs >= 2)) || { echo "LABS=$labs: the two proxy modes need at least 2" >&2; exit 2; }

rm -rf "$out"
mkdir -p "$out/claims"
go test -tags e2e -c -o "$out/e2e.test" ./test/e2e
test/lab/lab fetch e2e "server-$oldest"
[[ -z ${FROM:-} ]] || hack/download-modules.sh "$FROM"

remove_labs() { for n in $(seq "$labs") oldest spare; do LAB=$prefix-$n test/lab/lab down; done; }
remove_labs
[[ -n ${KEEP:-} ]] || trap remove_labs EXIT

# run_lab NUMBER PROXY-MODE TESTS-AT-ONCE GROUP...
run_lab() {
  local group status=0
  export LAB=$prefix-$1 PROXY_MODE=$2
  test/lab/lab up && hack/install.sh && cd test/e2e || return
  for group in "${@:4}"; do
    E2E_GROUP=$group E2E_CLAIMS=$out/claims ../lab/lab in setsid --wait "$out/e2e.test" \
      -test.v -test.timeout=$timeout -test.parallel="${PARALLEL:-$3}" -test.run="${RUN:-}" || status=1
  done
  [[ -n ${KEEP:-} ]] || ../lab/lab down # an idle lab still takes a fifth of a core
  return $status
}

# logged shows each result of run_lab as it comes; the details of a failure wait until the end.
logged() {
  run_lab "$@" 2>&1 | tee "$out/$1-$2.log" | sed -unE "/^(--- PASS|--- FAIL|lab:|panic:)/s/^/[$1 $2] /p" ||
    touch "$out/$1.failed"
}

logged 1 iptables 3 qemu parallel serial &
{
  NODES=3 logged 2 nftables 1 core nodes
  KUBERNETES=$oldest logged oldest iptables 2 short
  logged spare nftables 1 serial
} &
for n in $(seq 3 "$labs"); do logged "$n" iptables 2 serial parallel & done
wait
failed=()
for n in $(seq "$labs") oldest spare; do [[ ! -e $out/$n.failed ]] || failed+=("$n"); done

for n in "${failed[@]}"; do
  grep -vE '^ *(=== (RUN|PAUSE)|--- (PASS|SKIP))|in another group' "$out/$n"-*.log
done
# A test counts once, however many labs ran it. A lab that ended early fails the run, whatever the count.
awk '/^--- (PASS|FAIL)/ {ran[$3]} /^--- FAIL/ {failed[$3]}
  END {for (t in ran) all++; for (t in failed) bad++; printf "e2e: %d passed, %d failed\n", all - bad, bad}' "$out"/*.log
((${#failed[@]} == 0)) || { echo "e2e: labs that failed: ${failed[*]}" >&2; exit 1; }
