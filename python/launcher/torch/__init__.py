"""Launches the operators of PyTorch code from native threads. See docs/pytorch.md."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from launcher.torch.names import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if name == "_native" or (name.startswith("__") and name != "__all__"):
            raise AttributeError(name)
        names = importlib.import_module("launcher.torch.names")
        globals().update({it: getattr(names, it) for it in names.__all__}, __all__=names.__all__)
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    # While `python -m` looks for its module, this is the first argument. A script that we run may
    # set PyTorch's environment variables before it imports that.
    if sys.argv[:1] != ["-m"] or "launcher.torch" not in sys.orig_argv:
        __getattr__("__all__")
