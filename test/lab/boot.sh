#!/usr/bin/env bash
# The lab's first process, inside its namespaces. When it ends, the kernel ends all the rest.
set -euo pipefail
# shellcheck source=test/lab/common.sh
source "$(dirname "$0")/common.sh"
cd "$LAB_DIR"

# families V4 V6 prints the values for the address families that this kernel has, joined by a comma.
families() { if [[ -d /proc/sys/net/ipv6 ]]; then echo "$1,$2"; else echo "$1"; fi; }

# portless_bridge NAME ADDRESS/BITS[,...]
portless_bridge() {
  local address
  ip link add "$1" type bridge
  for address in ${2//,/ }; do ip address add "$address" dev "$1"; done
  ip link set "$1" up
}

set_up_namespaces() {
  local dir
  for dir in /run /var/lib /var/log; do mount -t tmpfs lab $dir; done
  mount --make-rshared /
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
  if [[ -d /proc/sys/net/ipv6 ]]; then
    sysctl -qw net.ipv6.conf.all.forwarding=1 net.ipv6.conf.{all,default}.accept_dad=0 net.bridge.bridge-nf-call-ip6tables=1
  fi
  ip link set lo up
  portless_bridge node0 "$(families "$NODE_IP4/24" "$NODE_IP6/64")"
  portless_bridge vms "$(families "${VM_PREFIX4}1/24" "${VM_PREFIX6}1/64")"
  # A packet to a ClusterIP needs a route before kube-proxy's rules see it. This one leads nowhere.
  ip route add default dev node0
  [[ ! -d /proc/sys/net/ipv6 ]] || ip -6 route add default dev node0
  # One that comes before its rule would leave a conntrack entry, and for two minutes any connection that drew the
  # same source port would bypass the rule too. A dropped packet leaves none.
  nft "table inet lab { chain early { type filter hook postrouting priority mangle
    oifname node0 ip daddr $SERVICE_NET4 drop; oifname node0 ip6 daddr $SERVICE_NET6 drop; }; }"
}

write_credentials() {
  local token
  token=$(openssl rand -hex 24)
  openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 365 -subj /CN=lull-lab \
    -addext "subjectAltName=IP:$NODE_IP4,IP:${SERVICE_NET4%0/*}1,DNS:kubernetes.default.svc" \
    -keyout api.key -out api.crt
  (
    umask 077
    echo "$token,admin,admin,system:masters" >tokens.csv
    cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
users: [{name: admin, user: {token: "$token"}}]
clusters: [{name: lab, cluster: {server: "https://$NODE_IP4:6443", certificate-authority-data: "$(base64 -w0 api.crt)"}}]
END
  )
}

write_configuration() {
  mkdir cni volumes stopped pids
  cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local",
    "ranges": [$(families "[{\"subnet\": \"$POD_NET4\"}]" "[{\"subnet\": \"$POD_NET6\"}]")],
    "routes": [$(families '{"dst": "0.0.0.0/0"}' '{"dst": "::/0"}')]}}]}
END
  cat >containerd.toml <<END
version = 2
root = "$LAB_DIR/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.local/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {bin_dir = "$LAB_CACHE/runtime/usr/lib/cni", conf_dir = "$LAB_DIR/cni"}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
# All labs share one unprivileged user, whose quota of kernel keys would end at 200 containers.
options = {NoNewKeyring = true}
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
providerID: gce://lab/zone-a/$NODE
maxPods: 500
clusterDomain: cluster.local
clusterDNS: [$NODE_IP4]
resolvConf: ""
podLogsDir: $LAB_DIR/log/pods
volumePluginDir: /var/lib/volume-plugins
# Only the lab's own network reaches the kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# An unprivileged node has no cgroups, and the disk and memory that it sees are the host's.
featureGates: {KubeletInUserNamespace: true}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
localStorageCapacityIsolation: false
failSwapOn: false
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
END
  # The benchmarks read when each scale request arrived.
  cat >audit.yaml <<END
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseComplete]
rules: [{level: Metadata, verbs: [patch], resources: [{group: apps, resources: [deployments/scale]}]}]
END
  cat >Corefile <<END
cluster.local {
  bind $NODE_IP4
  kubernetes {
    kubeconfig $KUBECONFIG lab
  }
}
END
}

# supervise PROGRAM ARG... keeps a program running, except while stopped/PROGRAM exists.
supervise() {
  while true; do
    if [[ ! -e stopped/$1 ]]; then
      setsid "$@" & # a session of its own, which `lab` gives a share of the processor
      echo $! >"pids/$1"
      wait $! || true
      rm "pids/$1"
    fi
    sleep 0.5
  done >>"log/$1.log" 2>&1 &
}

import_base_images() {
  local root=/run/busybox
  install_busybox $root
  retry ctr version
  archive_image lab.local/pause:1 $root '["sleep", "inf"]' | ctr --namespace k8s.io images import -
  archive_image lab.local/busybox:1 $root '["sh"]' | ctr --namespace k8s.io images import -
}

set_up_namespaces
write_credentials
write_configuration

# Every component keeps its default client rate limits and sync periods, so that timings are a real cluster's.
supervise etcd --data-dir=/run/etcd --heartbeat-interval=500 --election-timeout=2500
supervise containerd --config=containerd.toml
supervise kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$NODE_IP4" \
  --service-cluster-ip-range="$(families "$SERVICE_NET4" "$SERVICE_NET6")" \
  --tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv --authorization-mode=RBAC \
  --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=api.crt \
  --service-account-signing-key-file=api.key --kubelet-preferred-address-types=InternalIP --allow-privileged \
  --audit-policy-file=audit.yaml --audit-log-path=log/scales.json
import_base_images
retry kubectl get --raw=/readyz

client=(--kubeconfig="$KUBECONFIG")
supervise kube-controller-manager "${client[@]}" --leader-elect=false --secure-port=0 --root-ca-file=api.crt \
  --service-account-private-key-file=api.key --flex-volume-plugin-dir=/var/lib/volume-plugins
supervise kube-scheduler "${client[@]}" --leader-elect=false --secure-port=0
supervise kubelet "${client[@]}" --config=kubelet.yaml --hostname-override="$NODE" \
  --node-ip="$(families "$NODE_IP4" "$NODE_IP6")" --node-labels=topology.kubernetes.io/zone=zone-a
# The zeros leave alone the kernel settings that only the host may change.
supervise kube-proxy "${client[@]}" --hostname-override="$NODE" --proxy-mode="$PROXY_MODE" \
  --cluster-cidr="$(families "$POD_NET4" "$POD_NET6")" --oom-score-adj=0 --conntrack-max-per-core=0 \
  --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
supervise coredns -conf Corefile

retry kubectl wait "node/$NODE" --for=condition=Ready --timeout=10s
retry kubectl get serviceaccount default
echo "$PROXY_MODE" >ready
wait
