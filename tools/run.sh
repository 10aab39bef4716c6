#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=tools/setup/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup/setup.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  cat <<END
usage: tools/run.sh [DAG] [options of launcherctl submit]

Installs what is missing, builds, and runs DAG (by default examples/two-branches.json) through a
daemon of its own. LAUNCHER_CMAKE_ARGS holds further CMake options.
END
  exit
fi
dag=$root/examples/two-branches.json
if (($# > 0)) && [[ $1 != --* ]]; then
  dag=$1
  shift
  [[ $dag == - || -e $dag ]] || fail "$dag: no such file"
fi

# Standard input may hold the DAG.
set_up </dev/null
build_targets launcherd launcherctl </dev/null

# Not under TMPDIR, which may be too long for a socket's path.
folder=$(mktemp -d /tmp/launcher.XXXXXX)
socket=$folder/socket
"$build/bin/launcherd" --socket "$socket" 2>"$folder/log" &
daemon=$!

clean_up() {
  local status=$?
  kill "$daemon" 2>/dev/null || true
  wait "$daemon" || true
  # Status 3: the daemon did not start, or was lost, and its log says why.
  ((status != 3)) || cat "$folder/log" >&2
  rm -rf "$folder"
}
trap clean_up EXIT

until [[ -S $socket ]]; do
  kill -0 "$daemon" 2>/dev/null || exit 3
  sleep 0.01
done
say "submitting $dag"
"$build/bin/launcherctl" submit --socket "$socket" "$@" -- "$dag"
