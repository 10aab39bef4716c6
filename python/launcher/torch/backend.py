"""torch.compile(model, backend="launcher")."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from launcher.torch.calls.options import Options
from launcher.torch.calls.runner import Runner
from launcher.torch.compat.internals import forward_of


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[object],
    *,
    mode: str = "auto",
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Runs one of Dynamo's graphs as parallelize() would, with its "fusion" and "check"."""
    if unknown := set(options or ()) - {"fusion", "check"}:
        raise ValueError(
            f'unknown option {min(unknown)!r}; the launcher backend takes "fusion" and "check"'
        )
    chosen = Options("auto" if mode == "default" else mode, **(options or {}))
    runner = Runner(forward_of(graph), "a graph from torch.compile", chosen)
    return lambda *args: runner.call(args, {})
