"""The steps of Adam, AdamW and SGD, as one operator whose numbers are new on each call.

PyTorch's own read each parameter's count of steps into Python, and have the learning rate among
their operators' constants.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim import SGD, Adam, Optimizer

from launcher.torch import _native
from launcher.torch.compat.internals import copy_of, has_stock_step, storage_key
from launcher.torch.proof.policy import question
from launcher.torch.proof.tree import Call

_Group = dict[str, Any]
_UNUSUAL = ("amsgrad", "capturable", "differentiable", "fused", "maximize")
_update = torch.ops.launcher.update_.default


class _Rule(NamedTuple):
    """What a group's step is like, whatever its numbers."""

    decays: bool
    is_decoupled: bool
    is_nesterov: bool
    #: The keys of a parameter's state that hold its moments.
    moments: tuple[str, ...]
    #: On a GPU, PyTorch's loop over the parameters rounds in other places than its default.
    is_loop: bool


def _settings(group: _Group, is_adam: bool) -> tuple[Any, ...]:
    own = (*group["betas"], group["eps"]) if is_adam else (group["momentum"], group["dampening"])
    return group["lr"], group["weight_decay"], *own


def _rule_of(group: _Group, is_adam: bool) -> _Rule | None:
    if any(map(group.get, _UNUSUAL)):
        return None
    if not all(isinstance(number, float | int) for number in _settings(group, is_adam)):
        return None
    decays, is_loop = bool(group["weight_decay"] != 0), group["foreach"] is False
    if is_adam:
        is_decoupled = bool(group["decoupled_weight_decay"])
        return _Rule(decays, is_decoupled, False, ("exp_avg", "exp_avg_sq"), is_loop)
    # PyTorch's kernels then add the momentum to .grad itself.
    if group["nesterov"] and not decays:
        return None
    moments = ("momentum_buffer",) if group["momentum"] != 0 else ()
    return _Rule(decays, False, bool(group["nesterov"]), moments, is_loop)


@question
def _groups_of(optimizer: Optimizer, is_adam: bool) -> tuple[Any, ...] | None:
    """The list of parameters and the rule of each, or None if any is unusual."""
    rules = [_rule_of(group, is_adam) for group in optimizer.param_groups]
    if None in rules or not has_stock_step(optimizer, Adam if is_adam else SGD):
        return None
    lists = [group["params"] for group in optimizer.param_groups]
    return tuple([(params, *rule) for params, rule in zip(lists, rules, strict=True)])  # type: ignore[misc]


@question
def _are_even(counters: tuple[Tensor, ...]) -> bool:
    are_distinct = len(set(map(id, counters))) == len(counters)
    return are_distinct and _native.count_steps(counters, 0) is not None


class _Numbers:
    """A prelude: each call counts a step, and gives what compat/update.hpp lists."""

    def __init__(self, optimizer: Optimizer, index: int, counters: list[Tensor]) -> None:
        self.counters = counters
        self._optimizer = optimizer
        self._index = index
        self._first_settings = self._settings()

    def _group(self) -> _Group:
        return self._optimizer.param_groups[self._index]

    def _settings(self) -> tuple[Any, ...]:
        return _settings(self._group(), bool(self.counters))

    def __call__(self) -> list[float]:
        if not self.counters:
            rate, decay, momentum, dampening = self._settings()
            return [-rate, decay, 1 - dampening, momentum, 0.0, 0.0, 0.0]
        rate, decay, beta1, beta2, eps = self._settings()
        count = _native.count_steps(self.counters, 1)
        if self._group()["decoupled_weight_decay"]:
            decay = 1 - rate * decay
        step, correction = rate / (1 - beta1**count), (1 - beta2**count) ** 0.5
        return [-step, decay, 1 - beta1, beta2, 1 - beta2, correction, eps]

    def objection(self, call: Call, recording: _native.Recording) -> str | None:
        group = self._group()
        if self._settings() != self._first_settings or any(it is group for it in call.containers):
            return "changes an optimizer's settings"
        used = set(map(storage_key, (*recording.used_variables, *call.tensors)))
        if not used.isdisjoint(map(storage_key, self.counters)):
            return "uses an optimizer's count of steps"
        return None


def _gather(
    state: Any, parameters: list[Tensor], moments: tuple[str, ...], is_adam: bool
) -> list[list[Tensor]] | None:
    """Of those that have a gradient: themselves, that, two moments, and their counts of steps."""
    chosen = [parameter for parameter in parameters if parameter.grad is not None]
    lists: list[list[Any]] = [chosen, [parameter.grad for parameter in chosen], [], [], []]
    if moments:
        states = [state.get(parameter) or {} for parameter in chosen]
        for position, key in enumerate((*moments, "step") if is_adam else moments):
            lists[2 + position] = [entry.get(key) for entry in states]
    if not {type(item) for some in lists for item in some} <= {Tensor, Parameter}:
        return None
    if chosen and not _native.can_update(lists[0], lists[1], lists[2], lists[3]):
        return None
    return lists if not lists[4] or _are_even(tuple(lists[4])) else None


def _try_step(optimizer: Optimizer, is_adam: bool) -> bool:
    groups = _groups_of(optimizer, is_adam)
    if groups is None or not _native.may_fuse():
        return False
    work = []
    for index, (parameters, *flags, moments, is_loop) in enumerate(groups):
        lists = _gather(optimizer.state, parameters, moments, is_adam)
        if lists is None or (lists[0] and is_loop and lists[0][0].is_cuda):
            return False
        if lists[0]:
            work.append((index, lists.pop(), lists, flags))
    for index, counters, lists, flags in work:
        prelude = _native.aside(_Numbers, optimizer, index, counters)
        _update(*lists, *flags, *_native.fresh_numbers(lists[0][0], prelude))
    return True


def _stand_for_step(kind: type[Optimizer]) -> None:
    innermost = inspect.unwrap(kind.step)
    original, is_adam = copy_of(innermost), kind is Adam

    def step(self: Optimizer, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if not _try_step(self, is_adam):
            original(self)
        return loss

    _native.substitute(innermost, step, True)


_original_zero_grad = copy_of(inspect.unwrap(Optimizer.zero_grad))


@question
def _lists_of(optimizer: Optimizer) -> tuple[list[Tensor], ...]:
    return tuple([group["params"] for group in optimizer.param_groups])


def _zero_grad(self: Optimizer, set_to_none: bool = True) -> None:
    """A guard on each whole group would fail whenever its learning rate changes."""
    owners = [it for parameters in _lists_of(self) for it in parameters if it.grad is not None]
    if set_to_none:
        for owner in owners:
            owner.grad = None
        return
    grads: list[Any] = [owner.grad for owner in owners]
    if any(type(grad) is not Tensor or grad.requires_grad or grad.is_sparse for grad in grads):
        _original_zero_grad(self, False)
    elif grads:
        torch._foreach_zero_(grads)


_stand_for_step(Adam)
_stand_for_step(SGD)
_native.substitute(inspect.unwrap(Optimizer.zero_grad), _zero_grad, False)
