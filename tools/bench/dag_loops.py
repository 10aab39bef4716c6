"""Whole iterative jobs as one DAG, against PyTorch: conjugate gradients, and text generation.

The weights are random, so it needs no network. Everything is float32, without TF32.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import launcher

sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "loops"))
from gpt2 import Decoder

UNKNOWNS = 1024
TOLERANCE = 1e-5
#: What `auto` settles on, without the runs that it takes to get there.
SETTLED: dict[str, Any] = {"mode": "replay", "fusion": "on"}


def race(contenders: list[Callable[[], object]], turns: int) -> list[float]:
    """Median seconds. They take turns, after two runs each that are not counted."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(turns + 2):
        for run, own in zip(contenders, times, strict=True):
            start = time.perf_counter()
            run()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[2:]) for own in times]


def report(name: str, figure: float, target: float) -> None:
    print(f"  {name}: {figure:.2f}x, target {target}x: {'met' if figure >= target else 'MISSED'}")


def solver(a: torch.Tensor, b: torch.Tensor) -> launcher.Graph:
    graph = launcher.Graph()
    op = graph.op
    matrix, right = graph.wrap(a), graph.wrap(b)
    x, r, p = op("mul", right, 0), op("copy", right), op("copy", right)
    rr = op("matmul", r, r)
    goal = op("mul", rr, TOLERANCE**2)
    go = op("greater", rr, goal)

    def step() -> None:
        ap = op("matmul", matrix, p)
        alpha = op("div", rr, op("matmul", p, ap))
        op("add", x, op("mul", alpha, p), out=x)
        op("sub", r, op("mul", alpha, ap), out=r)
        new = op("matmul", r, r)
        op("add", r, op("mul", op("div", new, rr), p), out=p)
        op("greater", op("copy", new, out=rr), goal, out=go)

    graph.while_loop(go, step, max_rounds=10 * UNKNOWNS, id="solve")
    graph.output(x, "x")
    return graph


def solve_eagerly(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    x, r, p = torch.zeros_like(b), b.clone(), b.clone()
    rr = r @ r
    goal = float(rr) * TOLERANCE**2
    while float(rr) > goal:
        ap = a @ p
        alpha = rr / (p @ ap)
        x.addcmul_(alpha, p)
        r.addcmul_(alpha, ap, value=-1)
        rr, old = r @ r, rr
        p = torch.addcmul(r, rr / old, p)
    return x.cpu()


def conjugate_gradients(engine: launcher.Launcher) -> None:
    m = torch.randn(UNKNOWNS, UNKNOWNS, device=engine.device)
    a = m.T @ m / UNKNOWNS + 0.004 * torch.eye(UNKNOWNS, device=engine.device)
    b = torch.randn(UNKNOWNS, device=engine.device)
    graph = solver(a, b)
    result, wanted = engine.run(graph, **SETTLED), solve_eagerly(a, b).numpy()
    if np.linalg.norm(result["x"] - wanted) > 1e-2 * np.linalg.norm(wanted):
        raise SystemExit("the two solutions differ")
    ours, eager = race([lambda: engine.run(graph, **SETTLED), lambda: solve_eagerly(a, b)], 15)
    print(f"Conjugate gradients, {UNKNOWNS} unknowns, {result.rounds['solve']} rounds")
    print(f"  launcher {ours * 1e3:.2f} ms ({result.mode}), eager PyTorch {eager * 1e3:.2f} ms")
    print(*result.warnings, sep="\n", end="\n" if result.warnings else "")
    report("over eager PyTorch", eager / ours, 5)


def generation(engine: launcher.Launcher, count: int, layers: int) -> None:
    import transformers

    config = transformers.GPT2Config(n_layer=layers, initializer_range=0.1)
    model: Any = transformers.GPT2LMHeadModel(config)
    prompt = list(range(100, 108))
    with tempfile.TemporaryDirectory() as folder:
        model.eval().save_pretrained(folder)
        decoder = Decoder(Path(folder, "model.safetensors"), config.to_dict(), len(prompt) + count)
    model.to(engine.device)
    ids = torch.tensor([prompt], device=engine.device)
    # On a GPU, generate() compiles the step for one token by itself when the cache is static.
    settings = transformers.GenerationConfig(
        max_new_tokens=count,
        do_sample=False,
        pad_token_id=config.eos_token_id,
        cache_implementation="static",
        compile_config=transformers.CompileConfig(mode="reduce-overhead", fullgraph=False),
    )

    def theirs() -> Any:
        return model.generate(ids, settings, attention_mask=torch.ones_like(ids))[0].tolist()

    def ours() -> list[int]:
        return decoder.generate(engine, prompt, **SETTLED)

    tokens, wanted = ours(), theirs()
    same = sum(a == b for a, b in zip(tokens, wanted, strict=False)) - len(prompt)
    our_time, their_time = race([ours, theirs], 5)
    our_rate = (len(tokens) - len(prompt)) / our_time
    their_rate = (len(wanted) - len(prompt)) / their_time
    how = "compiled" if hasattr(model, "_compiled_call") else "NOT compiled"
    print(f"GPT-2 of {layers} layers, batch 1: {same} of {count} tokens are the same")
    print(f"  launcher {our_rate:.0f} tokens/s, transformers {their_rate:.0f} tokens/s ({how})")
    report("over transformers", our_rate / their_rate, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["cg", "generate"])
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--tokens", type=int, default=120)
    parser.add_argument("--layers", type=int, default=6, help="distilgpt2 has 6")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    engine = launcher.Launcher(arguments.device)
    if arguments.only != "generate":
        conjugate_gradients(engine)
    if arguments.only != "cg":
        generation(engine, arguments.tokens, arguments.layers)


if __name__ == "__main__":
    main()
