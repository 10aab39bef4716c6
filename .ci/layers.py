"""Checks that folders include each other only in the direction of docs/architecture.md."""

import re
import subprocess
import sys
from pathlib import Path

# Every folder may also use itself and the public headers.
MAY_USE: dict[str, set[str]] = {
    "include": set(),
    "kernels": set(),
    "src/sync": set(),
    "src/graph": set(),
    "src/plan": {"graph"},
    "src/device": {"sync"},
    "src/disk": set(),
    "src/ops": {"graph", "device", "kernels"},
    "src/codegen": {"ops", "disk", "kernels"},
    "src/passes": {"graph", "plan", "ops", "codegen"},
    "src/tune": {"plan", "disk"},
    "src/runtime": {"graph", "device", "sync"},
    "src/program": {"graph", "plan", "device", "passes", "tune", "runtime", "sync"},
    "src/trace": {"runtime", "program"},
    "src/job": {"graph", "runtime", "program", "trace", "sync"},
    "src/format": {"graph", "ops", "kernels"},
    "src/api": {"graph", "plan", "device", "ops", "passes", "job", "sync"},
    "src/explain": {"trace"},
    "ipc": {"sync"},
    "tools": {"ipc"},
    "python": {"ipc", "sync"},
    "examples": {"ipc"},
}
# The folders of python/native/torch. Each may use those before it.
TORCH_LAYERS = ["compat", "operators", "lower", "run", "record", "intercept", "autograd", "calls"]
LAYERS = {Path(folder).name for folder in MAY_USE}


def main() -> int:
    patterns = ["*.cpp", "*.hpp", "*.cu", "*.cuh"]
    files = subprocess.check_output(["git", "ls-files", *patterns], text=True).split()
    faults = [
        f"{file}: {folder} may not include {used}/"
        for folder, allowed in MAY_USE.items()
        for file in files
        if file.startswith(f"{folder}/")
        for used in re.findall(r'#include ["<](\w+)/', Path(file).read_text())
        if used in LAYERS - allowed - {Path(folder).name}
    ]
    faults += [
        f"{file}: {folder} may not include {used}/"
        for rank, folder in enumerate(TORCH_LAYERS)
        for file in files
        if file.startswith(f"python/native/torch/{folder}/")
        for used in re.findall(r'#include "torch/(\w+)/', Path(file).read_text())
        if used not in TORCH_LAYERS[: rank + 1]
    ]
    faults += [
        f"src/{folder.name} is not in MAY_USE"
        for folder in Path("src").iterdir()
        if folder.is_dir() and f"src/{folder.name}" not in MAY_USE
    ]
    print("\n".join(faults), end="\n" if faults else "")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
