"""launcher.torch against PyTorch's own ways, for whole calls from Python, with results checked.

It needs a GPU; the image models need torchvision, and "bert" transformers. Each row gives our
median in milliseconds (or MiB), a baseline's from the same process, their ratio, and the target for
that. The indented lines before a row say how the launcher ran it.
"""

import argparse
import functools
import gc
import itertools
import statistics
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch_compiled import compiled, compiled_lstm
from torch_memory import live_memory, many_lengths, steady_memory, training_memory
from torch_timing import (
    Case,
    errors,
    graphed,
    in_turns_ms,
    median_ms,
    on_streams,
    others_mib,
    peak_mib,
    report,
    settle,
    settled_ms,
)
from torch_unedited import gpt2, plain_optimizer
from torch_verdicts import verdicts
from torch_workloads import all_of, gradients, make_lstm, make_towers, train

from launcher.torch import parallelize

# Convolutions round their inputs to 10 bits, which magnifies a fused kernel's last bit.
_TF32_TOLERANCE = 5e-3


def check_fused(function: Callable[[Tensor], Any], x: Tensor) -> None:
    """It also leaves the kernels in the cache, so that auto need not wait long for them."""
    fused = parallelize(function, mode="serial", fusion="on")
    wanted = fused(x)
    errors.check(fused(x), wanted, _TF32_TOLERANCE)


def against_graph(
    case: str,
    function: Callable[[Tensor], Any],
    x: Tensor,
    weights: Iterable[Tensor],
    target: float,
) -> Case:
    """Time and memory against a one-stream CUDA graph. Both count the weights and the input."""
    own = [x, *weights]
    fast = parallelize(function)
    with torch.no_grad():
        wanted = fast(x)
        check_fused(function, x)
    yield
    with torch.no_grad():
        before_mib = others_mib(own)
        replay = graphed(lambda: function(x))
        graph_mib = peak_mib(replay) - before_mib
        del replay

        before_mib = others_mib(own)
        function(x)  # The eager calls before a capture leave PyTorch's own workspace, too.
        settled_ms(fast, x)
        errors.check(fast(x), wanted, _TF32_TOLERANCE)
        our_mib = peak_mib(lambda: fast(x)) - before_mib
        # A card slows down under a long load, so the two take turns.
        ours, graph_ms = in_turns_ms([lambda: fast(x), graphed(lambda: function(x))], 3, 5)
        report(case, ours, "one-stream graph", graph_ms, target)
        report("  peak MiB", our_mib, "one-stream graph", graph_mib, 1 / 1.5)
        inputs = itertools.cycle([x.clone(), x])
        moving = median_ms(lambda: fast(next(inputs)), 6)
        report("  an input that moves", moving, "one that stays", ours, None)
    assert fast.stats.eager == 0


def towers_forward(count: int) -> Case:
    towers, x = make_towers(count)
    forward, streams = all_of(towers), [torch.cuda.Stream() for _ in towers]
    fast, threads = parallelize(forward), parallelize(forward, mode="threads")
    with torch.no_grad():
        wanted = fast(x)
        threads(x)
        check_fused(forward, x)
    yield
    with torch.no_grad():
        ours, eager = settled_ms(fast, x), median_ms(lambda: forward(x), 1, 7)
        report(f"{count} towers, forward", ours, "eager", eager, None)
        by_hand = graphed(lambda: on_streams([functools.partial(t, x) for t in towers], streams))
        report("", ours, "hand-placed graph", median_ms(by_hand), 3.5)
        ours, eager = in_turns_ms([lambda: threads(x), lambda: forward(x)], 7, 5)
        report('  mode="threads"', ours, "eager", eager, 3.5 if count == 8 else None)
        errors.check([fast(x), threads(x)], [wanted] * 2, 1e-4)


def towers_training(count: int) -> Case:
    towers, x = make_towers(count)
    forward, streams = all_of(towers), [torch.cuda.Stream() for _ in towers]

    def step(x: Tensor) -> None:
        train(towers, lambda: forward(x))

    def by_hand() -> list[Tensor]:
        return on_streams([functools.partial(tower, x) for tower in towers], streams)

    step(x)
    wanted, fast = gradients(towers), parallelize(step)
    fast(x)
    if count == 2:  # More towers have the same kernels.
        fused = parallelize(step, mode="serial", fusion="on")
        fused(x), fused(x)
        errors.check(gradients(towers), wanted, 1e-3)
    yield
    ours = settled_ms(fast, x)
    errors.check(gradients(towers), wanted, 1e-3)
    report(f"{count} towers, training", ours, "eager", median_ms(lambda: step(x), 1, 3), None)
    placed = median_ms(graphed(lambda: train(towers, by_hand)))
    report("", ours, "hand-placed graph", placed, 1 if count == 2 else 2.5)


def branches() -> list[Case]:
    return [case(count) for count in (2, 8) for case in (towers_forward, towers_training)]


def towers_memory() -> list[Case]:
    return [
        against_graph(f"{len(towers)} towers", all_of(towers), x, weights, 1)
        for towers, x in map(make_towers, (2, 8))
        for weights in [nn.ModuleList(towers).parameters()]
    ] + [training_memory(count) for count in (2, 8)]


def fork() -> Case:
    towers, x = make_towers(2)
    fast = parallelize(towers[0])

    def forked() -> list[Tensor]:
        pending = fast.fork(x)
        other = towers[1](x)
        return [pending.result(), other]

    ways = [functools.partial(train, towers, f) for f in (forked, lambda: all_of(towers)(x))]
    ways[0]()
    wanted = gradients(towers)
    yield
    settle(lambda: train(towers[:1], lambda: [fast.fork(x).result()]), fast, x)
    print(fast.describe(x))
    ways.append(functools.partial(train, towers, lambda: [towers[1](x)]))
    ours, eager, floor = in_turns_ms(ways, 15, 5)
    ways[0]()
    errors.check(gradients(towers), wanted, 1e-3)
    report("2 towers, fork, training", ours, "eager", eager, 1.6)
    report("", ours, "the eager tower alone", floor, None)


def vision(name: str, size: int, targets: dict[int, float], **options: bool) -> list[Case]:
    """`targets` is by batch size."""
    from torchvision import models

    model = models.get_model(name, **options).cuda().eval()
    return [
        against_graph(
            f"{name}, batch {batch}",
            model,
            torch.randn(batch, 3, size, size, device="cuda"),
            model.state_dict().values(),
            target,
        )
        for batch, target in targets.items()
    ]


def googlenet() -> list[Case]:
    return vision("googlenet", 224, {1: 1.5}, aux_logits=False, init_weights=False)


def inception() -> list[Case]:
    return vision("inception_v3", 299, {1: 1.4}, aux_logits=False, init_weights=False)


def squeezenet() -> list[Case]:
    return vision("squeezenet1_1", 224, {1: 1 / 1.05, 64: 1 / 1.05})


def resnet() -> list[Case]:
    return vision("resnet50", 224, {1: 1 / 1.05, 64: 1 / 1.05})


def bert() -> list[Case]:
    from transformers import BertConfig, BertModel

    encoder = BertModel(BertConfig()).encoder.cuda().eval()
    return [
        against_graph(
            f"BERT-base, batch {batch}",
            lambda x: encoder(x)[0],
            torch.randn(batch, 128, 768, device="cuda"),
            encoder.parameters(),
            1 / 1.05,
        )
        for batch in (1, 64)
    ]


def tables() -> Case:
    transitions = [torch.randn(32, 32, device="cuda", requires_grad=True) for _ in range(2)]

    def fill(scores: Tensor, transition: Tensor) -> Tensor:
        table = torch.zeros_like(scores)
        table[0] = scores[0]
        for t in range(1, len(scores)):
            table[t] = torch.logsumexp(table[t - 1, :, None] + transition, 0) + scores[t]
        return table[-1].logsumexp(0)

    def both(scores: Tensor) -> Tensor:
        return fill(scores, transitions[0]) + fill(scores, transitions[1])

    def sweep(function: Callable[[Tensor], Tensor], inputs: list[Tensor]) -> list[Any]:
        return [torch.autograd.grad(function(scores), transitions) for scores in inputs]

    inputs = [torch.randn(length, 32, device="cuda") for length in range(24, 56, 4)]
    fast = parallelize(both)
    sweep(fast, inputs * 2)
    yield
    ours = settled_ms(fast, inputs[-1], work=lambda: sweep(fast, inputs))
    errors.check(sweep(fast, inputs), sweep(both, inputs), 1e-4)
    report("tables, 8 lengths", ours, "eager", median_ms(lambda: sweep(both, inputs), 1, 3), 5)

    def each_once(lengths: range) -> tuple[float, float]:
        """A new function's time and eager's, taking turns. Its first call is recorded."""
        new, ours, eager = parallelize(both), 0.0, 0.0
        for length in lengths:
            scores = [torch.randn(length, 32, device="cuda")]
            ours += median_ms(functools.partial(sweep, new, scores), 0, 1)
            eager += median_ms(functools.partial(sweep, both, scores), 0, 1)
        return ours, eager

    for case, lengths, target in (
        ("tables, lengths 10 to 69 once", range(10, 70), 1.7),
        ("  69 to 10", range(69, 9, -1), 1.7),
        ("  a first call, of length 40", range(40, 41), 1 / 3),
    ):
        runs = [each_once(lengths) for _ in range(3)]
        ours, eager = map(statistics.median, zip(*runs, strict=True))
        report(case, ours, "eager", eager, target)


@torch.no_grad()
def lstm_against_cudnn() -> Case:
    run, xs, _ = make_lstm()
    fast, built_in = parallelize(run), nn.LSTM(512, 512).cuda()
    wanted = fast(xs)
    yield
    ours = settled_ms(fast, xs)
    errors.check(fast(xs), wanted, 1e-3)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        report("lstm, fused", ours, "cuDNN's", median_ms(lambda: built_in(xs)), 3)


def lstm() -> list[Case]:
    return [against_graph("lstm", *make_lstm(), 1), lstm_against_cudnn()]


def pipeline() -> Case:
    yield
    x, p = torch.randn(10000, 256, 256, device="cuda"), torch.randn(256, 256, device="cuda")

    def run(x: Tensor) -> list[Tensor]:
        return [(chunk * p) * p for chunk in x.chunk(10)]

    fast = parallelize(run)
    ours = settled_ms(fast, x)
    errors.check(fast(x), run(x), 1e-5)
    report("pipeline", ours, "eager", median_ms(lambda: run(x)), None)
    once = median_ms(lambda: [chunk.clone() for chunk in x.chunk(10)])
    report("", ours, "one read and write", once, 1 / 1.15)


def copy_and_compute() -> Case:
    b, d = (torch.randn(10000, 10000, device="cuda").half() for _ in range(2))
    pageable = b.cpu()

    def run(host: Tensor) -> tuple[Tensor, Tensor]:
        return host.to("cuda", non_blocking=True), b @ d

    fast = parallelize(run)
    wanted = fast(pageable)
    yield
    ours = settled_ms(fast, pageable)
    errors.check(fast(pageable), wanted, 1e-5)
    report("copy-and-compute", ours, "eager", median_ms(lambda: run(pageable), 2, 7), 3.5)


def first_calls() -> Case:
    """A call that is followed and recorded, against an eager one."""
    from torchvision import models

    towers, x = make_towers(2)
    resnet18, image = models.resnet18().cuda().eval(), torch.randn(1, 3, 224, 224, device="cuda")
    cases: dict[str, Callable[[Callable[[Any], Any]], Any]] = {
        "2 towers": lambda wrap: torch.no_grad()(wrap(all_of(towers)))(x),
        "2 towers and a later backward": lambda wrap: train(
            towers, lambda: wrap(all_of(towers))(x)
        ),
        "2 towers, a whole step": lambda wrap: wrap(train)(towers, lambda: all_of(towers)(x)),
        "ResNet-18": lambda wrap: torch.no_grad()(wrap(resnet18))(image),
    }
    yield
    for case, call in cases.items():
        ways = [functools.partial(call, wrap) for wrap in (parallelize, lambda function: function)]
        ours, eager = in_turns_ms(ways, 5, 3)
        report(f"first call, {case}"[:33], ours, "eager", eager, 1 / 3)


SECTIONS: tuple[Callable[[], Case | list[Case]], ...] = (
    branches,
    fork,
    googlenet,
    inception,
    squeezenet,
    resnet,
    bert,
    towers_memory,
    tables,
    lstm,
    pipeline,
    copy_and_compute,
    steady_memory,
    live_memory,
    many_lengths,
    first_calls,
    plain_optimizer,
    gpt2,
    verdicts,
    compiled,
    compiled_lstm,
)


def main() -> int:
    known = {section.__name__: section for section in SECTIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"among {', '.join(known)}; all by default")
    parser.add_argument(
        "--pause",
        action="store_true",
        help="prepare every case, then wait for a line of input before taking times, and after",
    )
    arguments = parser.parse_args()
    if not set(arguments.sections) <= set(known) or not torch.cuda.is_available():
        parser.error(f"it needs a GPU, and sections among: {', '.join(known)}")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    prepared = []
    for name in arguments.sections or known:
        made = errors.attempt(known[name])
        for case in made if isinstance(made, list) else [made]:
            errors.attempt(next, case)
            if arguments.pause:
                prepared.append(case)
            else:
                errors.attempt(next, case, None)
    if arguments.pause:
        gc.collect()
        gc.freeze()  # Or each collection would walk through every case.
        print("prepared", flush=True)
        sys.stdin.readline()
    for case in prepared:
        errors.attempt(next, case, None)
    print(f"finished, with {errors.count} errors", flush=True)
    if arguments.pause:
        sys.stdin.readline()  # Ending a process that used the GPU would disturb another's times.
    return int(errors.count > 0)


if __name__ == "__main__":
    sys.exit(main())
