#!/usr/bin/env bash
# run.sh dag|npy|protocol [SECONDS]: fuzzes one reader, starting from the project's own examples.
# It needs clang with its runtime libraries, and the programs in build/bin. An input that fails is
# left in build-fuzz/.
set -euo pipefail
cd "$(dirname -- "$(readlink -f -- "$0")")/../.."
reader=${1:?name a reader: dag, npy or protocol}
corpus=build-fuzz/corpus/$reader
mkdir -p "$corpus"

case $reader in
  dag)
    find examples -name '*.json' -exec cp {} "$corpus" \;
    for workload in towers lstm pipeline; do
      python3 examples/workloads/generate.py $workload --small >"$corpus/$workload.json"
    done
    ;;
  npy)
    build/bin/launcherctl run examples/two-branches.json --device cpu --out "$corpus"
    python3 tests/fuzz/archives.py "$corpus"
    ;;
  protocol) sed -n 's/^> //p' docs/protocol.md | split -l 1 - "$corpus/line-" ;;
  *) echo "there is no reader $reader: name dag, npy or protocol" >&2 && exit 2 ;;
esac

cmake --preset fuzz >/dev/null
cmake --build build-fuzz --target launcher-fuzz
cd build-fuzz
LAUNCHER_FUZZ=$reader exec bin/launcher-fuzz "corpus/$reader" -max_total_time="${2:-600}" \
  -max_len=8192 -timeout=10 -rss_limit_mb=1024 -verbosity=0 -print_final_stats=1
