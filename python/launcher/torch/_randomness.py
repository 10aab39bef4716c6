"""Follows the random generators through a recording."""

import pickle
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from launcher.torch._refusal import Refusal

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)


def _state_of(generator: Any) -> object:
    if isinstance(generator, random.SystemRandom):
        return generator.randbytes(16)  # It has no state, so nothing shows that it was not used.
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def python_state(generators: Sequence[object]) -> bytes:
    """That of the given generators, and of Python's and NumPy's global ones."""
    states = [random.getstate(), np.random.get_state(legacy=False), *map(_state_of, generators)]
    return pickle.dumps(states)


def _gpu_states() -> list[tuple[int, int]]:
    return [(g.initial_seed(), g.get_offset()) for g in torch.cuda.default_generators]


class Randomness:
    """Only recorded operators may move a generator, or a replay would draw other numbers."""

    def __init__(self) -> None:
        #: How far the recorded operators have advanced the GPU's generator.
        self.gpu_total = 0
        self.accept()

    def accept(self) -> None:
        """Takes PyTorch's generators as they are now."""
        self._host = torch.get_rng_state()
        self._gpus = _gpu_states()

    def require_untouched(self) -> None:
        gpus = _gpu_states()
        # The list is empty until CUDA is first used.
        if (self._gpus and gpus != self._gpus) or not self._host.equal(torch.get_rng_state()):
            raise Refusal("seeds or restores a random generator")
        self._gpus = gpus

    def note_draw(self) -> tuple[bool, int | None]:
        """After an operator: whether it drew on the host, and where it did on the GPU, if so."""
        host, gpus = self._host, self._gpus
        self.accept()
        drawn = sum(after[1] - before[1] for before, after in zip(gpus, self._gpus, strict=False))
        self.gpu_total += drawn
        return not host.equal(self._host), self.gpu_total - drawn if drawn else None
