"""Sees what a function does above the dispatcher: backward passes, optimizers, raw memory."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from launcher.torch._recorder import Recorder
from launcher.torch._refusal import Refusal
from launcher.torch._rules import Traits
from launcher.torch._state import is_recordable
from launcher.torch._trace import Step

_READS_VALUES = {"tolist", "numpy", "__array__", "apply_", "map_", "map2_", "__reduce_ex__"}
_TAKES_ADDRESS = {"data_ptr", "__dlpack__", "__cuda_array_interface__"}
_BUILDS_TENSOR = {"tensor", "as_tensor", "asarray", "new_tensor"}
# These read sizes straight from the memory of an integer tensor, at this position or later.
_READS_SIZES = dict.fromkeys(("tensor_split", "_pad_packed_sequence"), 1) | {"ctc_loss": 2}
_READS_SIZES |= dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), 1)


def history(tensors: Iterable[Tensor]) -> set[Node]:
    """The autograd nodes behind the tensors, without those of leaves."""
    nodes: set[Node] = set()
    queue = [tensor.grad_fn for tensor in tensors]
    while queue:
        node = queue.pop()
        if node is not None and node not in nodes and not hasattr(node, "variable"):
            nodes.add(node)
            queue += (parent for parent, _ in node.next_functions)
    return nodes


class Observer(TorchFunctionMode):
    def __init__(
        self, recorder: Recorder, optimizers: Sequence[Optimizer], leaves: Sequence[Tensor]
    ) -> None:
        super().__init__()
        self.touches_grads = False
        self.adds_hooks = False
        #: The nodes behind the function's own backward passes, and those that they used up.
        self.reached: set[Node] = set()
        self.spent: set[Node] = set()
        #: The steps that are left to run eagerly, each with the leaves' gradients at the time.
        self.deferred: list[tuple[Optimizer, list[Tensor | None]]] = []
        self._recorder = recorder
        self._optimizers = optimizers
        self._leaves = leaves
        self._stepped_slots: set[int | None] = set()
        self._step_depth = 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if not self._recorder.is_paused and not self._recorder.refusal:
            name = getattr(func, "__name__", "")
            if name in ("__get__", "__set__", "__delete__"):
                name = "." + getattr(getattr(func, "__self__", None), "__name__", "")
            if reason := self._note(name, args, kwargs or {}):
                self._recorder.refuse(Refusal(reason))
        return func(*args, **(kwargs or {}))

    def _note(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        if name in _READS_VALUES:
            return f"reads a tensor's values into Python with {name}()"
        if name.lstrip(".") in _TAKES_ADDRESS:
            return "takes a tensor's address, as for a kernel launched outside the dispatcher"
        if name in _READS_SIZES and any(
            isinstance(value, Tensor) and not value.is_floating_point()
            for value in (*args[_READS_SIZES[name] :], *kwargs.values())
        ):
            return f"gives {name}() its sizes in a tensor, so shapes depend on values"
        if name == "retain_grad":
            return "calls retain_grad()"
        if name in _BUILDS_TENSOR:
            lists = [
                value for value in (*args, *kwargs.values()) if isinstance(value, list | tuple)
            ]
            if any(isinstance(item, Tensor) for item in tree_leaves(lists)):
                return "builds a tensor from a list of tensors; use torch.stack()"
        self.adds_hooks |= name == "register_hook"
        if name in (".grad", "._grad", "backward"):
            self.touches_grads = True
        if name in ("backward", "grad"):
            nodes = history(t for t in tree_leaves(args[0]) if isinstance(t, Tensor))
            if name == "backward":
                self.reached |= nodes
            if name == "backward" and kwargs.get("create_graph"):
                return "calls backward(create_graph=True)"
            if not kwargs.get("retain_graph") and not kwargs.get("create_graph"):
                self.spent |= nodes
        return None

    @contextlib.contextmanager
    def watching_optimizers(self) -> Iterator[None]:
        thread = threading.get_ident()

        def on_this_thread(hook: Callable[..., None]) -> Callable[..., None]:
            return lambda *given: hook(*given) if threading.get_ident() == thread else None

        with (
            register_optimizer_step_pre_hook(on_this_thread(self._before_step)),
            register_optimizer_step_post_hook(on_this_thread(self._after_step)),
        ):
            yield

    def _before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._step_depth += 1
        if self._step_depth > 1:
            return
        if optimizer not in self._optimizers:
            self._recorder.refuse(Refusal("steps an optimizer that is not among its variables"))
        elif any(value is not None for value in (*args[1:], *kwargs.values())):
            self._recorder.refuse(Refusal("passes a closure to optimizer.step()"))
        elif not is_recordable(optimizer):
            self._recorder.is_paused = self.touches_grads = True
            self.deferred.append((optimizer, [leaf.grad for leaf in self._leaves]))

    def _after_step(self, optimizer: Optimizer, *_: object) -> None:
        self._step_depth -= 1
        if self._step_depth > 0 or not self._recorder.is_paused:
            return
        for group in optimizer.param_groups:
            for tensor in (t for p in group["params"] for t in (p, p.grad) if t is not None):
                if not tensor.is_sparse:
                    self._stepped_slots.add(self._recorder.regions.find(tensor))
        self._recorder.randomness.accept()
        self._recorder.is_paused = False
        self._recorder.vet = self._vet_after_step

    def _vet_after_step(self, step: Step, traits: Traits) -> None:
        """What follows an eager step is replayed before it, so the two must not meet."""
        regions = self._recorder.regions
        if not self._stepped_slots.isdisjoint(step.reads) or any(
            regions[slot].is_external for slot in step.writes
        ):
            raise Refusal(
                "uses parameters or gradients after optimizer.step(), which runs eagerly; move "
                "that outside"
            )
