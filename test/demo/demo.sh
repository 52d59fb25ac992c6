#!/usr/bin/env bash
# Shows a small environment fall asleep and a request wake it, then removes what it made.
#
# With no CONTEXT it starts a lab. With CONTEXT=name it uses that kubeconfig context, and installs Lull from
# IMAGE=ref unless the cluster has it already. APP_IMAGE names a BusyBox image for the workload.
set -euo pipefail
cd "$(dirname "$0")/../.."

step() { printf '\n== %s\n' "$*"; }
die() { echo "demo: $*" >&2; exit 1; }

if [[ -z ${CONTEXT:-} ]]; then
  [[ -z ${IMAGE:-} ]] || die "IMAGE is for an existing cluster: give CONTEXT too"
  export LAB=demo-$$
  step "Starting a one-node cluster"
  trap 'test/lab/lab down' EXIT
  test/lab/lab up
  test/lab/lab load dist/lull-image.tar
  test/lab/lab in env CONTEXT=lab IMAGE=lull.local/lull:dev APP_IMAGE=lab.local/busybox:1 test/demo/demo.sh
  exit
fi

if ! command -v kubectl >/dev/null || ! command -v helm >/dev/null; then
  test/lab/lab fetch clients || die "install kubectl and helm"
  PATH=$PATH:$(test/lab/lab bin)
fi
namespace=lull-demo-$RANDOM
kubectl() { command kubectl --context "$CONTEXT" --namespace $namespace "$@"; }
helm() { command helm --kube-context "$CONTEXT" --namespace lull-system "$@"; }
show() { echo "\$ kubectl $*" && kubectl "$@"; }
kubectl get --raw /version >/dev/null || die "cannot reach the cluster of context '$CONTEXT'"

undo=()
clean_up() {
  ((${#undo[@]} > 0)) || return 0
  step "Cleaning up"
  for command in "${undo[@]}"; do $command || true; done
}
trap clean_up EXIT

install_lull() {
  local repository=${IMAGE:-} tag=latest
  [[ -n $repository ]] || die "say where the cluster can pull Lull from: IMAGE=registry/lull:tag"
  [[ $repository != *@* ]] || die "IMAGE='$IMAGE' has a digest: name it by tag"
  if [[ ${repository##*/} == *:* ]]; then tag=${IMAGE##*:} repository=${IMAGE%:*}; fi
  step "Installing Lull"
  kubectl get namespace lull-system &>/dev/null || undo=("kubectl delete namespace lull-system --wait=false")
  undo=("uninstall_lull" "${undo[@]}")
  helm install lull charts/lull --create-namespace --set "image.repository=$repository" --set-string "image.tag=$tag" --wait >/dev/null ||
    { kubectl --namespace lull-system get pods; die "Lull did not start; can the nodes pull $IMAGE?"; }
}

# The chart's hook runs Lull's image, so it cannot succeed where that image is the trouble.
uninstall_lull() { helm uninstall lull --timeout 1m >/dev/null || helm uninstall lull --no-hooks; }

await() { kubectl wait --timeout=3m "$@" >/dev/null; }

# The time is taken in the client's pod, so that kubectl's own does not count.
request() {
  local host
  host=$(kubectl get service shop -o 'jsonpath={.spec.clusterIP}')
  [[ $host != *:* ]] || host=[$host]
  kubectl exec client -- time -f "(answered in %e s)" wget -q -O - "http://$host/" 2>&1
}

if [[ -z $(kubectl get deployments --all-namespaces --selector app.kubernetes.io/name=lull -o name) ]]; then
  install_lull
else
  step "Using the Lull that this cluster has"
fi

# A BusyBox that the nodes hold already also serves a cluster with no way out.
: "${APP_IMAGE:=$(kubectl get nodes -o 'jsonpath={.items[*].status.images[*].names[*]}' | grep -oE '[^ ]*/busybox:[^ @]+' | sed -n 1p)}"
: "${APP_IMAGE:=busybox:1.37}"

step "Turning Lull on for a namespace, and deploying a shop, its catalog, a worker and a CronJob"
show create namespace $namespace
undo=("kubectl delete namespace $namespace --wait=false" "${undo[@]}")
show label namespace $namespace lull.dev/enabled=true
show annotate namespace $namespace lull.dev/group=shop lull.dev/idle-after=10s
await --for=create serviceaccount/default
sed "s|APP_IMAGE|$APP_IMAGE|" test/demo/shop.yaml | kubectl apply --filename -
await --for=condition=Ready pod/client && await --for=condition=Available deployments --all ||
  { kubectl get pods; die "the app did not start; if the nodes cannot pull $APP_IMAGE, set APP_IMAGE"; }
await --for=create sleepgroup/shop

step "The worker polls the catalog, but nobody calls from outside"
quiet_since=$SECONDS
show get sleepers
await --for=jsonpath='{.status.state}'=Asleep sleepgroup/shop || { kubectl get sleepers -o wide; die "it did not fall asleep"; }
echo "(asleep after $((SECONDS - quiet_since)) s)"
show get sleepgroups,deployments,cronjobs

step "One request wakes it all, and is answered"
request
await --for=jsonpath='{.status.state}'=Awake sleepgroup/shop
show get sleepgroups,deployments,cronjobs

step "The next request finds it awake"
request

step "The Deployment's Events tell the story"
show events --for deployment/shop
