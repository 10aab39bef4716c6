"""Random programs give eager's results on every call. LAUNCHER_TEST_SEEDS says how many to try."""

import itertools
import os

import pytest
import random_programs
import torch
from torch_support import assert_same_runs, outcome

CALLS = 14
SEEDS = int(os.environ.get("LAUNCHER_TEST_SEEDS", "240"))
BATCHES = 4
OPTIONS = [{}, {"mode": "live"}, {"mode": "replay"}, {"mode": "threads"}, {"mode": "serial"}]


def run(source, device, seed, wrap):
    namespace = {}
    exec(source, namespace)
    program = namespace["Program"](device)
    function = wrap(program.call)
    for call in itertools.count():
        program.between(call)
        x, y = torch.randn(2, 4, 4, device=device).unbind()
        x = x.clone().requires_grad_(seed % 2 == 0)
        results = function(x, y)
        ends = [result for result in results if result.requires_grad]
        chosen = ends[: 1 if call > seed % 20 else None]
        error = ends and outcome(lambda: sum(end.sin().sum() for end in chosen).backward())  # noqa: B023
        yield results, len(ends), error, program.buffer, program.kept, program.count
        if error:
            return  # Which gradients a failed pass has left is not defined.
        yield program.log, x.grad, [(p, p.grad) for p in program.parameters()]
        yield list(program.net.buffers()), torch.rand(2, device=device)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_programs(device, batch):
    replayed = live = 0
    for seed in range(batch, SEEDS, BATCHES):
        source = random_programs.write(seed, CALLS)
        try:
            stats = assert_same_runs(
                lambda wrap: run(source, device, seed, wrap),  # noqa: B023
                calls=3 * CALLS,
                **OPTIONS[seed % len(OPTIONS)],
            ).stats
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source[source.index('    def call') :]}")
            raise
        replayed, live = replayed + stats.replayed, live + stats.live
    assert min(replayed, live) > SEEDS // BATCHES
