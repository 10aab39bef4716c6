"""Runs the independent branches of PyTorch code at once. See docs/pytorch.md."""

from launcher.torch._build import require_matching_torch

require_matching_torch()

from launcher.torch._check import MismatchError  # noqa: E402
from launcher.torch._explain import Explanation, Finding  # noqa: E402
from launcher.torch._forks import Pending  # noqa: E402
from launcher.torch._layout import temporary_bytes  # noqa: E402
from launcher.torch._parallel import parallel  # noqa: E402
from launcher.torch._refusal import EagerFallbackWarning  # noqa: E402
from launcher.torch._runner import Stats  # noqa: E402
from launcher.torch._wrappers import ParallelFunction, ParallelModule, parallelize  # noqa: E402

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
