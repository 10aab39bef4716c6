"""A proof, and the programs that stand for the call."""

from typing import Any

from launcher.torch import _native
from launcher.torch.proof.take import Proof
from launcher.torch.proof.tree import Call

#: What an operator raises when its values are at fault.
OPERATOR_ERRORS = (RuntimeError, IndexError, ValueError)


class Recording:
    __slots__ = (
        "cost_seconds",
        "failed_checks",
        "has_checks",
        "has_run",
        "identities",
        "is_loaded",
        "last_used",
        "native",
        "operators",
        "origins",
        "preludes",
        "recipe",
        "streak",
        "watch",
    )

    def __init__(self, proof: Proof) -> None:
        self.watch, self.identities, self.native, self.recipe, self.preludes, self.origins = proof
        self.operators = self.native.operator_count
        self.has_checks = self.native.has_checks
        self.is_loaded = self.has_run = False
        #: What making it has taken.
        self.cost_seconds = 0.0
        #: How many calls in a row it has answered, of those with its signature.
        self.streak = 0
        #: How many more calls have read other values than it did, than the same.
        self.failed_checks = 0
        self.last_used = 0

    @property
    def can_fail_safely(self) -> bool:
        """Whether, after an error in a replay, the Python can run, and raise or catch it."""
        return not (self.native.writes or self.native.draws)

    def admits(self, call: Call) -> bool:
        return (
            self.native.admits(call.tensors) and self.identities.match(call) and self.watch.holds()
        )

    def passes_checks(self, call: Call) -> bool:
        passes = self.native.passes_checks(call.tensors)
        self.failed_checks += not passes
        return passes

    def start(self, call: Call, in_background: bool = False) -> _native.Flight:
        numbers = [prelude() for prelude in self.preludes] if self.preludes else ()
        return self.native.start(call.tensors, in_background, numbers)

    def finish(self, call: Call, flight: _native.Flight, is_fork: bool = False) -> Any:
        return self.recipe.follow(call, self.native.finish(flight, is_fork))
