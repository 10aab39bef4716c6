"""torch.compile(model, backend="launcher")."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from launcher.torch._runner import Runner


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[object],
    *,
    mode: str = "auto",
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Runs one of Dynamo's graphs as parallelize() would. The one option is "check"."""
    unknown = set(options or ()) - {"check"}
    if unknown:
        raise ValueError(f'unknown option {min(unknown)!r}; the launcher backend takes "check"')
    graph.recompile()
    check = bool((options or {}).get("check"))
    runner = Runner(graph.forward, "a graph from torch.compile", mode, check)
    return lambda *args: runner.call(args, {})
