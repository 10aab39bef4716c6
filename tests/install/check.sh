#!/usr/bin/env bash
# check.sh BUILD: installs that build, moves the result, and uses it from outside the checkout.
set -euo pipefail
here=$(dirname -- "$(readlink -f -- "$0")")
build=$(readlink -f -- "$1")
folder=$(mktemp -d /tmp/launcher.XXXXXX)
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$folder"' EXIT
trap 'echo "$0:$LINENO: failed: $BASH_COMMAND" >&2' ERR
cd "$folder"

cmake --install "$build" --prefix first >/dev/null
mv first "the prefix"
prefix="$folder/the prefix"
examples=$prefix/share/doc/launcher/examples
export PATH=$prefix/bin:$PATH

[[ $(ldd "$prefix/bin/launcherd") == *"$prefix/"*liblauncher.so* ]]
[[ $(launcherctl --version) == "launcherctl "[0-9]* ]]
launcherd --socket socket --device cpu 2>log &
until [[ -S socket ]]; do kill -0 $! && sleep 0.01 || exit 1; done
launcherctl submit --socket socket "$examples/two-branches.json" --out out >/dev/null
[[ -s out/y.npy && -x $examples/workloads/generate.py ]]

cmake -S "$here/consumer" -B consumer -G Ninja \
  "-DCMAKE_PREFIX_PATH=$prefix" "-DEXAMPLES=$examples" >/dev/null
cmake --build consumer >/dev/null
[[ $(consumer/first) == "y[0] = 6.108"* ]]
[[ $(consumer/client socket) == "y = 9" ]]
cmake -S "$examples/plugin" -B plugin -G Ninja "-DCMAKE_PREFIX_PATH=$prefix" -DWITH_CUDA=OFF >/dev/null
cmake --build plugin >/dev/null
launcherctl run "$examples/plugin/cumsum.json" --device cpu --plugin plugin/liblauncher_cumsum.so >/dev/null

completions() {
  COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
  _launcher
  echo "${COMPREPLY[*]}"
}
# shellcheck source=tools/completion/launcher.bash
source "$prefix/share/bash-completion/completions/launcherctl"
[[ $(completions launcherctl su) == submit ]]
[[ $(completions launcherctl run --rep) == --repeat ]]
[[ $(completions launcherctl run --mode r) == replay ]]
[[ $(completions launcherctl run --mode = r) == replay ]]
[[ $(completions launcherctl run --fusion =) == "auto on off" ]]
[[ $(completions launcherd --thr) == --threads ]]
