#!/usr/bin/env python3
"""Runs each reference workload with launcherctl and compares it with PyTorch in float64.

The workloads whose buffers take gigabytes are checked at a reduced size.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import generate
import numpy as np
import torch

Tensors = dict[str, torch.Tensor]
Document = dict[str, Any]

TOWERS, DEPTH, STEPS, CHUNKS, REDUCED_SIDE = 2, 64, 100, 10, 1000


def towers(given: Tensors) -> Tensors:
    expected: Tensors = {}
    for tower in range(TOWERS):
        y = given["x"]
        for layer in range(DEPTH):
            weight, bias = given[f"w{tower}_{layer}"], given[f"b{tower}_{layer}"]
            y = torch.nn.functional.linear(y, weight, bias).tanh()
        expected |= {f"y{tower}_{DEPTH - 1}": y, f"peak{tower}": y.max()}
    return expected


def lstm(given: Tensors) -> Tensors:
    h = c = given["zeros"]
    weights = given["w_ih"].T, given["w_hh"].T, given["bias"], torch.zeros_like(given["bias"])
    for x in given["xs"].chunk(STEPS):
        h, c = torch.lstm_cell(x, (h, c), *weights)
    return {f"h{STEPS - 1}": h, "peak": h.max()}


def pipeline(given: Tensors) -> Tensors:
    ys = {f"y{chunk}": given[f"x{chunk}"] * given["p"] * given["p"] for chunk in range(CHUNKS)}
    return ys | {"peak": torch.stack([y[-1] for y in ys.values()]).max()}


def with_peaks(matrices: Tensors) -> Tensors:
    return matrices | {"peaks": torch.stack([matrix[-1].max() for matrix in matrices.values()])}


def copy_and_compute(given: Tensors) -> Tensors:
    return with_peaks({"uploaded": given["host"], "product": given["b"] @ given["d"]})


def saturated(given: Tensors) -> Tensors:
    return with_peaks({"left": given["x"] @ given["w1"], "right": given["x"] @ given["w2"]})


def reduced(name: str) -> str:
    dag = json.loads(Path(__file__).with_name(name).read_text())
    for buffer in dag["buffers"].values():
        buffer["shape"] = [REDUCED_SIDE, REDUCED_SIDE]
    return json.dumps(dag)


def run(args: argparse.Namespace, dag: Document, outputs: list[str]) -> Tensors:
    command = [args.launcherctl, "run", "-", "--device", args.device, "--mode", args.mode]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [*command, "--out", folder],
            input=json.dumps(dag | {"outputs": outputs}).encode(),
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return {
            name: torch.from_numpy(np.load(Path(folder, f"{name}.npy"))).to(args.device)
            for name in outputs
        }


def check(
    args: argparse.Namespace, text: str, reference: Callable[[Tensors], Tensors], kept: list[str]
) -> bool:
    """`kept` names the intermediates that are compared along with the DAG's own outputs."""
    dag = json.loads(text)
    compared = dag["outputs"] + kept
    results = run(args, dag, [*dag["buffers"], *compared])
    expected = reference({name: results[name].double() for name in dag["buffers"]})
    errors = [(results[n] - expected[n]).abs().max() / expected[n].abs().max() for n in compared]
    error = float(torch.stack(errors).max())
    # Both limits are tight enough to catch TF32, or sums kept in float16.
    passed = error < (1e-3 if results[kept[0]].dtype == torch.float16 else 2e-5)
    print(f"{dag['name']:24} {'ok' if passed else 'WRONG':5} relative error {error:.1e}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launcherctl", default="build/bin/launcherctl")
    parser.add_argument("--device", default="cuda:0", help="cpu or cuda:N (default: cuda:0)")
    parser.add_argument("--mode", default="auto")
    args = parser.parse_args()
    workloads = [
        (str(generate.towers(TOWERS, DEPTH)), towers, [f"y{t}_{DEPTH - 1}" for t in range(TOWERS)]),
        (str(generate.lstm(STEPS)), lstm, [f"h{STEPS - 1}"]),
        (str(generate.pipeline(CHUNKS, length=10)), pipeline, [f"y{c}" for c in range(CHUNKS)]),
        (reduced("copy-and-compute.json"), copy_and_compute, ["uploaded", "product"]),
        (reduced("copy-and-compute-pinned.json"), copy_and_compute, ["uploaded", "product"]),
        (reduced("saturated.json"), saturated, ["left", "right"]),
    ]
    passed = [check(args, *workload) for workload in workloads]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
