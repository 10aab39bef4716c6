"""Functions of ours that stand for others which a recording could not hold.

Each does all that the original does, or calls it. Importing one of these modules puts it in force.
"""

import importlib
import sys

from launcher.torch.compat.gates import gate_new_extensions
from launcher.torch.compat.internals import KNOWS_KERNEL_LAUNCHES, module_tagging_code
from launcher.torch.proof import policy
from launcher.torch.substitutes import modules, optimizers

__all__ = ["hidden_parts", "meet_new_packages", "modules", "optimizers"]

_TRITON_SERIES = "3.6."
_INDUCTOR_MODULES = ("torch._inductor.output_code", "torch._inductor.runtime.triton_heuristics")
_has_met_tagging = _has_met_triton = False
#: Functions that are worth trying as parts, though following a call cannot find them.
hidden_parts: list[object] = []


def meet_new_packages() -> None:
    """Call it before each live call."""
    global _has_met_tagging, _has_met_triton
    gate_new_extensions()
    # No module that a replayed call makes, such as a slice of a ModuleList, outlives it.
    if not _has_met_tagging and (tagging := module_tagging_code()):
        _has_met_tagging = True
        policy.ROLES.update(dict.fromkeys(tagging[0], policy.Role.TRUSTED))
        # A guard on the table's class would fail after each call of a compiled function.
        policy.ROLES.update(dict.fromkeys(tagging[1], policy.Role.PASSES_ON))
    if not KNOWS_KERNEL_LAUNCHES:
        return
    if not _has_met_triton and "triton.runtime.autotuner" in sys.modules:
        _has_met_triton = True
        if sys.modules["triton"].__version__.startswith(_TRITON_SERIES):
            importlib.import_module("launcher.torch.substitutes.triton_kernels")
    if not hidden_parts and all(map(sys.modules.__contains__, _INDUCTOR_MODULES)):
        hidden_parts.append(importlib.import_module("launcher.torch.substitutes.inductor").PART)
