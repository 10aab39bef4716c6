# shellcheck shell=bash disable=SC2154
# Sourced after setup.sh: the versions of Python and PyTorch that are served, and how to get them.

python_versions=(3.11 3.12 3.13 3.14)
torch_releases=(2.11.0 2.12.0 2.12.1 2.13.0 2.14.0 2.14.1 2.15.0 2.16.0)

# Prints the path of that version of Python, which is installed in build/ if the system lacks it.
find_python() {
  local own=$build/pythons/$1
  if "python$1" -c 'import ensurepip' 2>/dev/null; then
    command -v "python$1"
    return
  fi
  if [[ ! -x $own/bin/python ]]; then
    have micromamba || fail "install python$1 with its venv module and headers, or micromamba"
    say "installing Python $1 in $own"
    micromamba create -q -y -p "$own" -c conda-forge "python=$1" python-gil >&2 ||
      fail "could not install Python $1"
  fi
  echo "$own/bin/python"
}

# Whether an interpreter has what the tests need, and if one is given, that release of PyTorch.
has_test_packages() {
  "$1" -c 'import sys, nanobind, numpy, pytest, torch, transformers
sys.exit(not torch.__version__.startswith(sys.argv[1]))' "${2:-}" 2>/dev/null
}

# The arguments are an interpreter, a folder and a release of PyTorch.
make_test_venv() {
  if has_test_packages "$2/bin/python" "$3"; then return; fi
  say "installing PyTorch $3 and the test tools in $2"
  "$1" -m venv "$2"
  "$2/bin/python" -m pip install -q --no-compile jsonschema 'nanobind>=3.1' numpy pytest \
    "torch==$3" transformers >&2
}
