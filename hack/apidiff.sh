#!/usr/bin/env bash
# apidiff.sh COMMIT fails if a program that compiles against that commit's exported names would not against the work tree's.
set -euo pipefail
cd "$(dirname "$0")/.."
released=$1
apidiff=(go run golang.org/x/exp/cmd/apidiff@v0.0.0-20260410095643-746e56fc9e2f)
git cat-file -e "$released^{commit}" 2>/dev/null || { echo "this clone lacks the release $released: run git fetch --unshallow" >&2; exit 1; }

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
git archive --prefix=released/ "$released" | tar -x -C "$work"
(cd "$work/released" && "${apidiff[@]}" -m -w ../released.api lull.dev/lull)
"${apidiff[@]}" -m -incompatible "$work/released.api" lull.dev/lull >"$work/breaks" 2>"$work/log" || { cat "$work/log" >&2; exit 1; }
if [[ -s $work/breaks ]]; then
  cat "$work/breaks" >&2
  echo "the exported API of $released must keep compiling" >&2
  exit 1
fi
