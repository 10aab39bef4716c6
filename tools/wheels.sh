#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=tools/setup/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup/setup.sh"
# shellcheck source=tools/setup/python.sh
source "$root/tools/setup/python.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  cat <<END
usage: tools/wheels.sh [PYTHON_VERSION...] [TORCH_RELEASE...]

Builds a manylinux wheel in dist/ for each version of Python (by default ${python_versions[*]}).
Each serves every release of PyTorch that is named, by default
${torch_releases[*]}.
It needs the CUDA toolkit 13, and downloads each release into build/wheels.
END
  exit
fi

pythons=() releases=()
for word in "$@"; do
  if [[ " ${python_versions[*]} " == *" $word "* ]]; then
    pythons+=("$word")
  elif [[ $word =~ ^2\.[0-9]+\.[0-9]+$ ]]; then
    releases+=("$word")
  else
    fail "$word is neither a version of Python (${python_versions[*]}) nor a release of PyTorch"
  fi
done
((${#pythons[@]} > 0)) || pythons=("${python_versions[@]}")
((${#releases[@]} > 0)) || releases=("${torch_releases[@]}")

work=$build/wheels
install_programs
install_libraries

# Unpacks each release for its headers, and to link against. The package's C++ is the same for
# every version of Python.
fetch_torch() {
  local release
  folders=()
  for release in "${releases[@]}"; do
    folders+=("$work/torch/$release/torch")
    [[ ! -f ${folders[-1]}/version.py ]] || continue
    say "downloading PyTorch $release"
    "$1/python" -m pip install -q --no-deps --no-compile --upgrade --target "$work/torch/$release" \
      "torch==$release"
  done
}

# An extension links with symbols missing, and some releases declare functions that they lack.
require_symbols() {
  local build_folder name missing
  for build_folder in "$1"/launcher/torch/builds/*; do
    name=${build_folder##*/}
    [[ -d ${build_folder%-*}-cu13 ]] || fail "pip's index has no PyTorch ${name%-*} for CUDA 13"
    missing=$(comm -23 \
      <(nm -D "$build_folder"/*.so | awk '$1 == "U" && $2 ~ /^_Z[A-Z]+(2at|3c10|5torch)/ { print $2 }' |
        sort -u) \
      <(nm -Dj --defined-only "$work/torch/${name%-*}"/torch/lib/lib{c10,torch}*.so | sort -u))
    [[ -z $missing ]] || fail "PyTorch ${name%-*} lacks $(c++filt <<<"$missing")"
  done
}

# Adds the licence of each system library that the wheel holds, whole or as templates.
add_licences() {
  local packages=(libboost-dev nlohmann-json3-dev libcli11-dev libeigen3-dev) file package
  for file in "$1"/launcher.libs/*; do
    file=${file##*/}
    package=$(dpkg-query -S "*/${file%-*}.so${file#*.so}")
    packages+=("${package%%:*}")
  done
  for package in "${packages[@]}"; do
    cp "/usr/share/doc/$package/copyright" "$(echo "$1"/*.dist-info)/licenses/$package.txt"
  done
  cp "$2"/../lib/python*/site-packages/nanobind-*.dist-info/licenses/LICENSE \
    "$(echo "$1"/*.dist-info)/licenses/nanobind.txt"
}

mkdir -p "$root/dist"
for version in "${pythons[@]}"; do
  say "building the wheel for Python $version"
  interpreter=$(find_python "$version")
  tools=$work/venv-$version/bin
  "$interpreter" -m venv "${tools%/bin}"
  "$tools/python" -m pip install -q auditwheel 'nanobind>=3.1' patchelf scikit-build-core wheel
  fetch_torch "$tools"
  rm -rf "$work/stage"
  # One build folder serves them all, so only what knows Python is compiled again. Cards that have
  # no machine code in the wheel compile its PTX.
  PATH=$tools:$PATH "$tools/python" -m pip wheel --no-deps --no-build-isolation -w "$work/stage" \
    -Cbuild-dir="$work/build" -Ccmake.define.LAUNCHER_CUDA=ON \
    -Ccmake.define.CMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-75-virtual;80-real;90}" \
    -Ccmake.define.LAUNCHER_TORCH_DIRS="$(IFS=';' && echo "${folders[*]}")" "$root"
  PATH=$tools:$PATH auditwheel repair -w "$work/stage/repaired" "$work"/stage/*.whl \
    --plat manylinux_2_35_x86_64 --only-plat \
    --exclude 'libtorch*' --exclude 'libc10*' --exclude 'libcudart.*' --exclude 'libcublas*'
  "$tools/wheel" unpack -d "$work/stage/unpacked" "$work"/stage/repaired/*.whl
  require_symbols "$work"/stage/unpacked/*
  add_licences "$work"/stage/unpacked/* "$tools"
  "$tools/wheel" pack -d "$root/dist" "$work"/stage/unpacked/*
done
