#!/usr/bin/env bash
# Installs or upgrades Lull in the running lab $LAB, from the images in dist/ and the tests' values.
# Arguments go to Helm.
set -euo pipefail
cd "$(dirname "$0")/.."
[[ -n ${LAB_SCRIPT:-} ]] || exec test/lab/lab in hack/install.sh "$@"

# load_if_changed TAR fails if the lab has that archive already.
load_if_changed() {
  local sum stamp=$LAB_DIR/${1##*/}.sum
  sum=$(cksum <"$1") || exit
  [[ $sum != "$(cat "$stamp" 2>/dev/null)" ]] || return 1
  test/lab/lab load "$1" || exit
  echo "$sum" >"$stamp"
}

# A test that upgrades the release keeps the images that its run began with.
if [[ -z ${KEEP_IMAGES:-} ]]; then
  load_if_changed dist/testapp-image.tar || true
  # The tag never changes, so only new pods pick up a new image.
  if load_if_changed dist/lull-image.tar; then
    kubectl --namespace lull-system delete pods --selector app.kubernetes.io/name=lull --wait=false >/dev/null
  fi
  kubectl apply --server-side --filename test/e2e/crds >/dev/null
fi

# Tests scale and edit Lull's own objects, and Helm is to take those fields back.
helm upgrade --install lull charts/lull --namespace lull-system --create-namespace --force-conflicts --reset-values \
  --set image.repository=lull.local/lull --set image.tag=dev --values test/e2e/values.yaml --wait --timeout 4m "$@" >/dev/null || {
  kubectl --namespace lull-system get pods
  kubectl --namespace lull-system logs --selector app.kubernetes.io/name=lull --prefix --tail 20
  exit 1
} >&2
kubectl --namespace lull-system rollout status deployment --selector app.kubernetes.io/name=lull --timeout 4m >/dev/null
