#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=tools/setup/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup/setup.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  cat <<END
usage: tools/test-python.sh [options of pytest]

Builds the Python package in build/python and runs its tests. It installs PyTorch and the other
packages into build/venv, unless LAUNCHER_PYTHON names an interpreter that already has them.
END
  exit
fi

python=${LAUNCHER_PYTHON:-$build/venv/bin/python}
has_packages() { "$python" -c 'import nanobind, numpy, pytest, torch, transformers' 2>/dev/null; }

if [[ -n ${LAUNCHER_PYTHON:-} ]]; then
  python=$(command -v "$python") || fail "LAUNCHER_PYTHON names no program"
  has_packages || fail "$python lacks one of nanobind, numpy, pytest, torch and transformers"
elif ! has_packages; then
  install_programs
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  say "installing PyTorch and the test tools in $build/venv"
  python3 -m venv "$build/venv"
  "$python" -m pip install -q --no-compile jsonschema 'nanobind>=3.1' numpy pytest 'torch==2.11.*' \
    transformers >&2
fi
headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
[[ -f $headers/Python.h ]] || install_packages python3-dev

cmake_options+=(-DLAUNCHER_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$python")
set_up
build_targets launcher_python launcherd launcherctl

cd "$root"
export PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH} LAUNCHER_BIN=$build/bin
exec "$python" -m pytest -q "$@"
