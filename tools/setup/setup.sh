# shellcheck shell=bash
# Sourced by run.sh and test.sh: installs what is missing, then configures and builds in build/.
# Everything here prints to standard error. LAUNCHER_CMAKE_ARGS holds further CMake options.

root=$(CDPATH='' cd -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/../.." && pwd)
build=$root/build
# xargs splits it as a shell would, so an option may hold quoted spaces.
mapfile -t cmake_options < <(xargs -r printf '%s\n' <<<"${LAUNCHER_CMAKE_ARGS:-}")

say() { echo "==> $*" >&2; }

fail() {
  echo "error: $*" >&2
  exit 2
}

have() { command -v "$1" >/dev/null; }

install_packages() {
  (($# > 0)) || return 0
  have apt-get || fail "install the equivalents of these Debian packages, then try again: $*"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  if ((EUID == 0)); then
    say "installing with apt-get: $*"
  elif have sudo; then
    say "installing with sudo apt-get: $*"
    apt=(sudo "${apt[@]}")
  else
    fail "there is no sudo here; as root, run: apt-get install $*"
  fi
  # One unreachable source fails the update, though the others may have all that is needed.
  "${apt[@]}" update >&2 || say "apt-get update failed; trying the package lists at hand"
  "${apt[@]}" install -y --no-install-recommends "$@" >&2 || fail "could not install: $*"
}

install_programs() {
  local missing=()
  have "${CXX:-c++}" || have g++ || missing+=(g++)
  have ninja || missing+=(ninja-build)
  have cmake || missing+=(cmake)
  have python3 || missing+=(python3)
  install_packages "${missing[@]}"
}

install_libraries() {
  local probe=$build/setup missing=()
  rm -rf "$probe"
  mkdir -p "$probe"
  if ! cmake -S "$root/tools/setup" -B "$probe" -G Ninja -DLAUNCHER_BUILD_TESTS=ON \
    "${cmake_options[@]}" >"$probe/log" 2>&1; then
    cat "$probe/log" >&2
    fail "CMake 3.25 or later and a working C++ compiler are needed"
  fi
  mapfile -t missing <"$probe/missing.txt"
  install_packages "${missing[@]}"
}

configure() {
  local generator=(-G Ninja)
  [[ ! -f $build/CMakeCache.txt ]] || generator=()
  cmake -S "$root" -B "$build" "${generator[@]}" "${cmake_options[@]}" >"$build/configure.log" 2>&1
}

set_up() {
  install_programs
  # A tree that still configures has all its libraries.
  if [[ -f $build/CMakeCache.txt ]] && configure; then return; fi
  install_libraries
  say "configuring in $build"
  configure || {
    cat "$build/configure.log" >&2
    fail "CMake could not configure the build"
  }
}

build_targets() {
  say "building $*"
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@" >&2 ||
    fail "the build failed"
}
