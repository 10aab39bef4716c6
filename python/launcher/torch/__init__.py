"""Launches the operators of PyTorch code from native threads. See docs/pytorch.md."""

from launcher.torch.compat.build import require_matching_torch

require_matching_torch()

from launcher.torch.calls.check import MismatchError  # noqa: E402
from launcher.torch.calls.engines import temporary_bytes  # noqa: E402
from launcher.torch.calls.explain import Explanation, Finding  # noqa: E402
from launcher.torch.calls.forks import Pending  # noqa: E402
from launcher.torch.calls.parallel import parallel  # noqa: E402
from launcher.torch.calls.runner import EagerFallbackWarning, Stats  # noqa: E402
from launcher.torch.calls.wrappers import (  # noqa: E402
    ParallelFunction,
    ParallelModule,
    parallelize,
)

__all__ = [
    "EagerFallbackWarning",
    "Explanation",
    "Finding",
    "MismatchError",
    "ParallelFunction",
    "ParallelModule",
    "Pending",
    "Stats",
    "parallel",
    "parallelize",
    "temporary_bytes",
]
