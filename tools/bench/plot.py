#!/usr/bin/env python3
"""Plots the output of `launcher-bench granularity`, read from standard input, to an image file."""

import sys

import matplotlib.pyplot as plt

STYLES = {
    "launcher, first run": ("tab:blue", "--"),
    "CUDASTF": ("tab:green", "--"),
    "Taskflow, first run": ("tab:orange", "--"),
    "launcher, repeated": ("tab:blue", "-"),
    "Taskflow, repeated": ("tab:orange", "-"),
    "CUDA graph by hand": ("black", ":"),
}


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: launcher-bench granularity | plot.py IMAGE")
    header, *rows = (line.strip().split(";") for line in sys.stdin if ";" in line)
    kernels_us = [float(word) for word in header[3:]]
    shapes = list(dict.fromkeys(row[0] for row in rows))
    figure, axes = plt.subplots(
        1, len(shapes), figsize=(12, 3.6), sharey=True, layout="constrained", squeeze=False
    )
    for shape, system, _, *busy in rows:
        color, style = STYLES[system]
        panel = axes[0][shapes.index(shape)]
        panel.semilogx(kernels_us, [float(word) for word in busy], style, color=color, label=system)
    for shape, panel in zip(shapes, axes[0], strict=True):
        panel.axhline(0.5, color="grey", linewidth=0.5)
        panel.set(title=shape, xlabel="kernel time (µs)", ylim=(0, 1))
    axes[0][0].set_ylabel("ideal time / time taken")
    figure.legend(*axes[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(sys.argv[1], dpi=100)


if __name__ == "__main__":
    main()
