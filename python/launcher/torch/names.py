"""The public names. Importing them imports PyTorch."""

import sys

from launcher.torch.compat.build import folder_of_extension

sys.modules["launcher.torch"].__path__.append(str(folder_of_extension()))

from launcher.torch.calls.ambient import Enabled, enabled  # noqa: E402
from launcher.torch.calls.check import MismatchError  # noqa: E402
from launcher.torch.calls.engines import temporary_bytes  # noqa: E402
from launcher.torch.calls.explain import Explanation, Finding  # noqa: E402
from launcher.torch.calls.family import Stats  # noqa: E402
from launcher.torch.calls.forks import Pending  # noqa: E402
from launcher.torch.calls.parallel import parallel  # noqa: E402
from launcher.torch.calls.runner import EagerFallbackWarning  # noqa: E402
from launcher.torch.calls.wrappers import (  # noqa: E402
    ParallelFunction,
    ParallelModule,
    parallelize,
)

__all__ = [
    "EagerFallbackWarning",
    "Enabled",
    "Explanation",
    "Finding",
    "MismatchError",
    "ParallelFunction",
    "ParallelModule",
    "Pending",
    "Stats",
    "enabled",
    "parallel",
    "parallelize",
    "temporary_bytes",
]
