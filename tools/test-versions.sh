#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=tools/setup/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup/setup.sh"
# shellcheck source=tools/setup/python.sh
source "$root/tools/setup/python.sh"

# Every series of PyTorch, and every version of Python.
pairs=(2.11.0/3.12 2.12.1/3.11 2.13.0/3.11 2.14.1/3.12 2.15.0/3.13 2.16.0/3.14)

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  cat <<END
usage: tools/test-versions.sh [TORCH/PYTHON...] [-- COMMAND...]

Builds the Python package and runs its tests with each pair of versions, by default
${pairs[*]}.
Each takes about 6 GB in build/venvs. After --, it runs COMMAND in place of the tests, with the
pair's python first on the path and the package importable.
END
  exit
fi

chosen=()
while (($# > 0)) && [[ $1 != -- ]]; do
  [[ $1 =~ ^2\.[0-9]+\.[0-9]+/3\.[0-9]+$ ]] || fail "$1 is not a pair such as ${pairs[-1]}"
  chosen+=("$1")
  shift
done
((${#chosen[@]} > 0)) || chosen=("${pairs[@]}")

failed=()
for pair in "${chosen[@]}"; do
  say "PyTorch ${pair%/*} on Python ${pair#*/}"
  venv=$build/venvs/${pair/\//-}
  if ! has_test_packages "$venv/bin/python" "${pair%/*}"; then
    interpreter=$(find_python "${pair#*/}")
    make_test_venv "$interpreter" "$venv" "${pair%/*}"
  fi
  export LAUNCHER_PYTHON=$venv/bin/python
  if (($# > 1)); then
    "$root/tools/test-python.sh" --version >&2 &&
      PATH=$venv/bin:$PATH PYTHONPATH=$build/python LAUNCHER_BIN=$build/bin "${@:2}"
  else
    "$root/tools/test-python.sh"
  fi || failed+=("$pair")
done
((${#failed[@]} == 0)) || fail "these failed: ${failed[*]}"
say "passed: ${chosen[*]}"
