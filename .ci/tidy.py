"""Runs clang-tidy on C++ and CUDA sources: tidy.py CLANG_TIDY BUILD_FOLDER [FILE...].

clang-tidy cannot read nvcc's command lines, so those are translated. A source that the build does
not compile takes the flags of one beside it; if there is none, it is named and left out.
"""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The system's headers, even if this clang was packaged with a sysroot of its own.
_COMMON_FLAGS = ["-std=c++20", "--no-default-config", "--sysroot=/", "--gcc-toolchain=/usr"]
_COMMON_FLAGS.append(f"--target={platform.machine()}-linux-gnu")


def precompile(clang_tidy: str, output: Path, *definitions: str) -> list[str]:
    """Returns the flags that use the result."""
    clang = Path(shutil.which(clang_tidy) or clang_tidy).with_name("clang")
    flags = [*_COMMON_FLAGS, *definitions, "-DFMT_SHARED", "-fpch-instantiate-templates"]
    subprocess.run(
        [clang, *flags, "-xc++-header", "cmake/precompiled.hpp", "-o", output], check=True
    )
    return ["-include-pch", str(output)]


def flags_for(entry: dict[str, str]) -> list[str]:
    """The definitions and include folders of one compile command, as clang takes them."""
    folder = Path(entry["directory"])
    words = shlex.split(entry["command"])
    for index, word in enumerate(words):
        if word == "--options-file":
            words += shlex.split((folder / words[index + 1]).read_text())
    flags = list(_COMMON_FLAGS)
    for index, word in enumerate(words):
        if word == "-isystem":
            flags += [word, words[index + 1]]
        elif word.startswith("-isystem="):
            flags += word.split("=", 1)
        elif word.startswith(("-I", "-D")):
            flags.append(word)
    if entry["file"].endswith(".cu"):
        nvcc = next(word for word in words if word.endswith("nvcc"))
        flags += ["-xcuda", "--cuda-host-only", f"--cuda-path={Path(nvcc).parent.parent}"]
        flags += ["--cuda-gpu-arch=sm_90", "-nocudalib", "-Wno-unknown-cuda-version"]
        flags += ["-isystem", str(Path(nvcc).parent.parent / "include/cccl")]
        # CUB's half types do not parse in a host-only pass.
        flags += ["-DCCCL_DISABLE_FP16_SUPPORT", "-DCCCL_DISABLE_BF16_SUPPORT"]
        # clang lacks this intrinsic. The extension does not use it, and includes an overload of it.
        if "/python/native/" not in entry["file"]:
            flags.append("-D__stwb(to,word)=(*(to)=(word))")
    return flags


def main(scratch: Path) -> int:
    clang_tidy, build, *files = sys.argv[1:]
    listed = json.loads(Path(build, "compile_commands.json").read_text())
    entries = {Path(entry["directory"], entry["file"]).resolve(): entry for entry in listed}
    for unit in [path for path in entries if path.parent.name == "Unity"]:
        for source in re.findall(r'#include "(.+)"', unit.read_text()):
            entries[Path(source).resolve()] = entries[unit]
    if not files:
        files = subprocess.check_output(["git", "ls-files", "*.cpp", "*.cu"], text=True).split()
    for_tests = precompile(clang_tidy, scratch / "tests.pch", "-DLAUNCHER_PRECOMPILE_TESTS")
    for_others = precompile(clang_tidy, scratch / "others.pch")
    for_torch = for_others
    if lane := entries.get(Path("python/native/torch/intercept/lane.cpp").resolve()):
        definitions = [*flags_for(lane), "-DLAUNCHER_PRECOMPILE_TORCH"]
        for_torch = precompile(clang_tidy, scratch / "torch.pch", *definitions)

    def check(file: str) -> bool:
        path = Path(file).resolve()
        alike = (other for other in entries if other.match(f"{path.parent}/*{path.suffix}"))
        entry = entries.get(path) or entries.get(next(alike, path))
        if entry is None:
            print(f"{file}: not part of this build", flush=True)
            return True
        command = [clang_tidy, "--quiet", str(path), "--", *flags_for(entry)]
        if path.suffix == ".cpp" and file.startswith("python/native/torch/"):
            command += for_torch
        elif path.suffix == ".cpp":
            command += for_tests if file.startswith("tests/") else for_others
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        report = re.sub(r"\d+ warnings? generated.*\n", "", done.stdout + done.stderr)
        print(report, end="", flush=True)
        return done.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(check, files))) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
