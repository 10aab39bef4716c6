#!/usr/bin/env python3
"""Prints one of the long reference workloads as a DAG.

generate.py towers --towers 8 | launcherctl run - --repeat 30
"""

import argparse
import json


class Dag:
    """A DAG document that is being written."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.buffers: dict[str, dict[str, object]] = {}
        self.tasks: list[dict[str, object]] = []
        self.outputs: list[str] = []

    def zeros(self, name: str, *shape: int) -> str:
        self.buffers[name] = {"shape": shape}
        return name

    def random(self, name: str, *shape: int, scale: float = 1) -> str:
        self.buffers[name] = {"shape": shape, "random": len(self.buffers) + 1, "scale": scale}
        return name

    def op(self, op: str, *inputs: str, out: str = "", **fields: object) -> str:
        """Adds a task and returns the name of its output."""
        out = out or f"{op}_{len(self.tasks)}"
        self.tasks.append({"op": op, "in": inputs, "out": out, **fields})
        return out

    def __str__(self) -> str:
        return json.dumps(vars(self))


def towers(count: int, depth: int = 64, width: int = 256, batch: int = 32) -> Dag:
    """Independent stacks of (linear, tanh) on one input."""
    dag = Dag(f"towers-{count}")
    x = dag.random("x", batch, width)
    for tower in range(count):
        y = x
        for layer in range(depth):
            weight = dag.random(f"w{tower}_{layer}", width, width, scale=width**-0.5)
            bias = dag.random(f"b{tower}_{layer}", width, scale=width**-0.5)
            linear = dag.op("matmul", y, weight, bias, transpose_b=True)
            y = dag.op("tanh", linear, out=f"y{tower}_{layer}")
        dag.outputs.append(dag.op("max", y, out=f"peak{tower}"))
    return dag


def lstm(steps: int = 100, size: int = 512, batch: int = 32) -> Dag:
    """An LSTM cell written out operation by operation, over a sequence."""
    dag = Dag("lstm")
    xs = dag.random("xs", steps * batch, size)
    w_ih = dag.random("w_ih", size, 4 * size, scale=0.04)
    w_hh = dag.random("w_hh", size, 4 * size, scale=0.04)
    bias = dag.random("bias", 4 * size)
    h = c = dag.zeros("zeros", batch, size)
    for step in range(steps):
        x = dag.op("slice", xs, start=step * batch, stop=(step + 1) * batch)
        gates = dag.op("add", dag.op("matmul", h, w_hh, bias), dag.op("matmul", x, w_ih))
        i, f, g, o = (
            dag.op(activation, dag.op("slice", gates, axis=1, start=n * size, stop=(n + 1) * size))
            for n, activation in enumerate(("sigmoid", "sigmoid", "tanh", "sigmoid"))
        )
        c = dag.op("add", dag.op("mul", f, c), dag.op("mul", i, g))
        h = dag.op("mul", o, dag.op("tanh", c), out=f"h{step}")
    dag.outputs.append(dag.op("max", h, out="peak"))
    return dag


def pipeline(chunks: int = 10, length: int = 1000, width: int = 256) -> Dag:
    """(x * p) * p on large chunks, with p broadcast."""
    dag = Dag("pipeline")
    p = dag.random("p", width, width)
    samples = []
    for chunk in range(chunks):
        x = dag.random(f"x{chunk}", length, width, width)
        y = dag.op("mul", dag.op("mul", x, p), p, out=f"y{chunk}")
        samples.append(dag.op("slice", y, start=-1))
    dag.outputs.append(dag.op("max", dag.op("concat", *samples), out="peak"))
    return dag


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints a reference workload as a DAG.")
    parser.add_argument("workload", choices=["towers", "lstm", "pipeline"])
    parser.add_argument("--towers", type=int, default=2, help="how many towers (default: 2)")
    parser.add_argument("--small", action="store_true", help="sizes that suit the CPU device")
    args = parser.parse_args()
    if args.workload == "towers":
        print(towers(args.towers, depth=4, width=32) if args.small else towers(args.towers))
    elif args.workload == "lstm":
        print(lstm(steps=5, size=32) if args.small else lstm())
    else:
        print(pipeline(length=4, width=32) if args.small else pipeline())


if __name__ == "__main__":
    main()
