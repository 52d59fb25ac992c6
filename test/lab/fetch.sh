# shellcheck shell=bash
# Fills the cache with the lab's programs. Nothing is installed: Debian's etcd and containerd packages would
# start services, and could displace Docker's. Every program ends up as $LAB_CACHE/bin/NAME.

# shellcheck source=test/lab/cnpg.sh
source "$(dirname "${BASH_SOURCE[0]}")/cnpg.sh"

# unpack_debs SET PACKAGE... unpacks the packages, with the libraries that this machine lacks for them.
unpack_debs() {
  local root=$LAB_CACHE/$1 plan libraries deb
  shift
  command -v apt-get >/dev/null || die "the lab unpacks Debian's packages, so it needs Debian 12 or a relative with apt-get"
  plan=$(LC_ALL=C apt-get install --simulate --no-install-recommends "$@") ||
    die "apt cannot find all of: $*; run 'apt-get update' and try again"
  mapfile -t libraries < <(awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /^libc(6|-)/ {print $2}' <<<"$plan")
  rm -rf "$root"
  mkdir -p "$root/debs"
  (cd "$root/debs" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@" "${libraries[@]}") ||
    die "cannot download $*; run 'apt-get update' and try again"
  for deb in "$root"/debs/*.deb; do dpkg-deb --extract "$deb" "$root"; done
  rm -r "$root/debs"
}

# wrap SET NAME [PROGRAM ARG...] writes bin/NAME, which runs the set's program with the set's libraries.
wrap() {
  local root=$LAB_CACHE/$1 name=$2 program=${3:-$2} path triplet
  triplet=$(uname -m)-linux-gnu
  path=$(PATH=$root/usr/sbin:$root/usr/bin:$root/sbin:$root/bin type -P "$program") || die "no $program in $root"
  cat >"$LAB_CACHE/bin/$name" <<END
#!/bin/sh
export LD_LIBRARY_PATH='$root/usr/lib/$triplet:$root/lib/$triplet' XTABLES_LIBDIR='$root/usr/lib/$triplet/xtables'
exec '$path' ${*:4} "\$@"
END
  chmod +x "$LAB_CACHE/bin/$name"
}

# from_conda SET PACKAGE... creates a conda-forge environment.
from_conda() {
  local root=$LAB_CACHE/$1
  shift
  command -v micromamba >/dev/null || die "install micromamba and put it on PATH: it fetches $* from conda-forge"
  rm -rf "$root"
  # Copies, because links would lead into a package cache that the lab's user cannot read.
  micromamba create --yes --quiet --always-copy --prefix "$root" --override-channels --channel conda-forge "$@" >&2
}

expose() {
  local set=$1 name
  for name in "${@:2}"; do
    [[ -x $LAB_CACHE/$set/bin/$name ]] || die "no $name in $LAB_CACHE/$set/bin"
    ln -sfn "../$set/bin/$name" "$LAB_CACHE/bin/$name"
  done
}

# conda_image SET NAME PROGRAM... writes SET/NAME.tar, the image lab.local/NAME:1: a shell, and the programs with what they need.
# They stay under the set's own path, which conda has written into them.
conda_image() (
  prefix=$LAB_CACHE/$1 name=$2
  shift 2
  root=$(mktemp -d)
  trap 'rm -r "$root"' EXIT
  chmod 755 "$root"
  install_busybox "$root"
  mkdir -p "$root/etc" "$root$prefix/lib"
  echo "$name:x:999:999::/tmp:/bin/sh" >"$root/etc/passwd"
  files=("${@/#/$prefix/bin/}")
  case $name in
    postgres)
      files+=("$prefix"/lib/{plpgsql,dict_snowball}.so)
      cp -rL "$prefix/share" "$root$prefix"
      rm -rf "$root$prefix"/share/{doc,man,info,terminfo,locale}
      ;;
    celery)
      cp -a "$prefix/lib/python3.13" "$root$prefix/lib" # with the times that its compiled files are checked against
      rm -rf "$root$prefix"/lib/python3.13/{config-*,ensurepip,idlelib,tkinter,lib-dynload/_tkinter.*,site-packages/{pip,boto3,botocore}}
      files+=("$prefix"/lib/python3.13/lib-dynload/{_bz2,_ctypes,_hashlib,_lzma,_ssl,_uuid,binascii,pyexpat,zlib}.*.so)
      ;;
    mongodb)
      cp -a "$prefix/lib/mongosh" "$root$prefix/lib"
      printf '#!/bin/sh\nexec node %s "$@"\n' "$prefix/lib/mongosh/node_modules/.bin/mongosh" >"$root/bin/mongosh"
      chmod +x "$root/bin/mongosh"
      ;;
  esac
  for file in "${files[@]}" $(ldd "${files[@]}" | grep -oP '\s\K/\S+' | sort -u); do install -D "$file" "$root$(realpath -s "$file")"; done
  for program in "$@"; do ln -s "$prefix/bin/$program" "$root/bin/$program"; done
  archive_image "lab.local/$name:1" "$root" "[\"/bin/$1\"]" >"$prefix/$name.tar"
)

fetch_runtime() {
  local name
  unpack_debs runtime etcd-server containerd runc containernetworking-plugins iptables nftables conntrack iproute2 busybox-static
  for name in etcd containerd containerd-shim-runc-v2 ctr runc nft conntrack ip ss; do wrap runtime $name; done
  # The legacy back end, because the nft one cannot send a large rule set from a user namespace.
  for name in ip{,6}tables{,-save,-restore}; do wrap runtime "$name" xtables-legacy-multi "$name"; done
}

fetch_kubernetes() {
  from_conda kubernetes kubernetes-server=1.34.3 coredns=1.8.4 traefik=3.7.1
  expose kubernetes kube-{apiserver,controller-manager,scheduler,proxy} kubelet coredns traefik
}

# fetch_server RELEASE is not exposed: only a lab that asks for the release has it on its PATH.
fetch_server() { from_conda "server-$1" "kubernetes-server=$1"; }

fetch_clients() {
  from_conda clients kubernetes-client=1.34.3 kubernetes-helm=4.2.0
  expose clients kubectl helm
}

fetch_lint() {
  from_conda lint golangci-lint=2.12.2
  expose lint golangci-lint
}

fetch_release() {
  from_conda release goreleaser=2.11.2 crane=0.21.6 syft=1.44.0 cosign=3.0.4
  expose release goreleaser crane syft cosign
}

fetch_bench() {
  local name
  unpack_debs bench nginx haproxy wrk
  for name in nginx haproxy wrk; do wrap bench $name; done
}

fetch_databases() {
  fetch runtime
  from_conda databases postgresql=18 redis-server=8
  expose databases psql redis-cli
  conda_image databases postgres postgres initdb psql pg_isready
  conda_image databases redis redis-server redis-cli
}

fetch_apps() {
  fetch runtime
  from_conda apps gitea git coredns=1.8.4
  conda_image apps coredns coredns
  conda_image apps gitea gitea git
}

fetch_celery() {
  fetch runtime
  from_conda celery python=3.13 celery=5.6 redis-py=6
  conda_image celery celery python3.13
}

# conda-forge has no mongosh, so it comes from its makers' npm package. Its optional parts would need a compiler.
fetch_mongodb() {
  fetch runtime
  from_conda mongodb mongodb=8 nodejs=24
  PATH=$LAB_CACHE/mongodb/bin:$PATH npm install --prefix "$LAB_CACHE/mongodb/lib/mongosh" --loglevel=error \
    --ignore-scripts --omit=optional --no-audit --no-fund --no-update-notifier mongosh@2.12.0 >&2
  chmod -R go+rX "$LAB_CACHE/mongodb"
  conda_image mongodb mongodb mongod node
}

# The one program is all of Argo CD, whose Go module has the manifests that install it. Helm 3 comes as helm3, beside Helm 4.
fetch_gitops() {
  local release=3.4.3 module
  from_conda gitops argocd-cli=$release kubernetes-helm=3.19.0
  expose gitops argocd
  ln -sfn ../gitops/bin/helm "$LAB_CACHE/bin/helm3"
  module=$(cd / && go mod download -json "github.com/argoproj/argo-cd/v3@v$release" | grep -oP '"Dir": "\K[^"]+') ||
    die "cannot download Argo CD's Go module"
  install -D -m 644 -t "$LAB_CACHE/gitops/crds" "$module"/manifests/crds/{application,appproject}-crd.yaml
  install -D -m 644 -t "$LAB_CACHE/gitops/manifests" "$module"/manifests/base/config/argocd-{cm,cmd-params-cm,secret}.yaml \
    "$module/manifests/base/application-controller/argocd-application-controller-statefulset.yaml"
}

fetch_monitoring() {
  unpack_debs monitoring victoria-metrics prometheus-redis-exporter
  wrap monitoring victoria-metrics
  wrap monitoring redis-exporter prometheus-redis-exporter
}

fetch_browser() {
  unpack_debs browser chromium chromium-common
  ln -sf ../lib/chromium/chromium "$LAB_CACHE/browser/usr/bin/chromium" # Debian's launcher knows only the installed path
  # PulseAudio's library looks for this one by its installed path too.
  find "$LAB_CACHE/browser" -name 'libpulsecommon-*.so' -execdir ln -sf 'pulseaudio/{}' .. ';'
  wrap browser chromium
}

# fetch SET... fetches each set that is missing, or whose recipe above has changed since it was fetched.
fetch() (
  umask 022
  mkdir -p "$LAB_CACHE/bin"
  [[ -O $LAB_HOME ]] || die "$LAB_HOME belongs to another user; remove it, or set LAB_HOME"
  for set in "$@"; do
    if [[ $set == e2e ]]; then
      fetch runtime kubernetes clients databases apps celery monitoring browser gitops qemu ${LONG:+mongodb cnpg release}
      continue
    fi
    recipe=$(declare -f "fetch_${set%%-*}") ||
      die "no set '$set'; choose from e2e $(compgen -A function fetch_ | sed 's/^fetch_//; s/^server$/server-RELEASE/' | xargs)"
    exec 9>"$LAB_CACHE/$set.lock"
    flock 9
    [[ $(cat "$LAB_CACHE/$set.recipe" 2>/dev/null) != "$recipe" ]] || continue
    say "fetching '$set' into $LAB_CACHE"
    "fetch_${set%%-*}" "${set#*-}"
    chmod -R go+rX "${LAB_CACHE:?}/$set"
    echo "$recipe" >"$LAB_CACHE/$set.recipe"
  done
)
