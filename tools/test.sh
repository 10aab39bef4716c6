#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=tools/setup/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup/setup.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  cat <<END
usage: tools/test.sh [options of ctest]

Installs what is missing, builds, and runs every test: the C++ ones, then tools/test-python.sh,
which downloads PyTorch. With options, only the C++ ones. LAUNCHER_CMAKE_ARGS holds further CMake
options.
END
  exit
fi

export LAUNCHER_CACHE_DIR=$build/kernel-cache
cmake_options+=(-DLAUNCHER_BUILD_TESTS=ON)
set_up
build_targets all

if [[ $(nvidia-smi -L 2>/dev/null) != GPU* ]]; then
  say "no GPU found: the CUDA tests will be skipped"
elif ! grep -q LAUNCHER_HAS_CUDA=1 "$build/compile_commands.json"; then
  say "there is a GPU, but this build has no CUDA: the CUDA tests will be skipped"
else
  say "testing on the GPU too"
  export LAUNCHER_REQUIRE_GPU=1
fi
ctest --test-dir "$build" --output-on-failure --no-tests=error "$@"
(($# > 0)) || exec "$root/tools/test-python.sh"
