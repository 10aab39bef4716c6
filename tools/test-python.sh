#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=tools/setup/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup/setup.sh"
# shellcheck source=tools/setup/python.sh
source "$root/tools/setup/python.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  cat <<END
usage: tools/test-python.sh [options of pytest]

Builds the Python package in build/python and runs its tests. It installs PyTorch and the other
packages into build/venv, unless LAUNCHER_PYTHON names an interpreter that already has them.
END
  exit
fi

# Many tests start a Python, which would otherwise compile PyTorch each time.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$build/bytecode

python=${LAUNCHER_PYTHON:-$build/venv/bin/python}
if [[ -n ${LAUNCHER_PYTHON:-} ]]; then
  python=$(command -v "$python") || fail "LAUNCHER_PYTHON names no program"
  has_test_packages "$python" ||
    fail "$python lacks one of nanobind, numpy, pytest, torch and transformers"
else
  install_programs
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  make_test_venv python3 "$build/venv" "${torch_releases[-1]}"
fi
headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
[[ -f $headers/Python.h ]] || install_packages python3-dev

# The last build may have been for another interpreter.
cmake_options+=("-UNB_*" "-U_Python_*" -Unanobind_DIR -DLAUNCHER_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$python")
set_up
build_targets launcher_python launcherd launcherctl

cd "$root"
export PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH} LAUNCHER_BIN=$build/bin
exec "$python" -m pytest -q "$@"
