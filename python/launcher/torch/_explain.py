"""Says how a recording runs, and measures whether its work overlaps."""

import collections
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from launcher.torch import _native
from launcher.torch._recording import Recording

_MAX_NAMED_OPERATORS = 4


class Finding(NamedTuple):
    code: str
    #: The few operators that matter most, and the module or source line of each.
    tasks: list[str]
    labels: list[str]
    evidence: str
    advice: str


class Explanation(str):
    """A report, with its parts as attributes. Those are empty if nothing was measured."""

    verdict: str | None = None
    speedup_over_serial: float | None = None
    findings: Sequence[Finding] = ()
    #: The same for the backward pass of a differentiable result.
    backward: "Explanation | None" = None
    _trace: str | None = None

    def save_trace(self, file: str | Path) -> None:
        """Writes one run's timeline as Chrome trace JSON, for Perfetto."""
        if self._trace is None:
            raise ValueError(f"there is no timeline: {self}")
        _native.save_text(file, self._trace)


def _describe(title: str, facts: dict[str, Any]) -> list[str]:
    width = facts["operators"] / max(facts["longest_path"], 1)
    lines = [
        f"{title}: {facts['operators']} operators, {facts['longest_path']} on the longest path, "
        f"so {width:.1f} can run at once on average",
        f"  plan: {facts['streams']} streams, {facts['waits']} waits between them, "
        f"{facts['temporary_bytes'] / 2**20:.1f} MiB of temporaries, "
        f"{facts['fused_tasks']} tasks if fused",
    ]
    if copied := facts["copied"]:
        commonest = collections.Counter(copied).most_common(_MAX_NAMED_OPERATORS)
        counts = ", ".join(f"{count} of {name}" for name, count in commonest)
        lines.append(f"  {len(copied)} results are copied into planned memory: {counts}")
    if trials := facts["trials"]:
        times = (f"{way}{', fused' * is_fused} {us:.0f}" for way, is_fused, us in trials)
        lines.append(f"  measured, in us: {'; '.join(times)}")
    if "mode" in facts:
        choice = ", fused" * facts["fused"] + " (the fastest measured)" * facts["settled"]
        lines.append(f"  last run: {facts['mode']}{choice}, {facts['elapsed_us']:.0f} us")
        lines += (f"  note: {warning}" for warning in facts["warnings"])
    if calls := facts["direct_calls"]:
        lines.append(f"  since then: {calls} replays on the caller's own stream")
    return lines


def _eager_steps(recording: Recording) -> list[str]:
    return [
        f"{type(optimizer).__name__}.step() runs eagerly; with capturable=True and a tensor as lr "
        "it would be recorded"
        for optimizer, _ in (recording.gradients.steps if recording.gradients else ())
    ]


def describe(recording: Recording) -> str:
    lines = _describe("call", recording.program.describe())
    if recording.backward:
        lines += _describe("backward", recording.backward.whole_program().describe())
    return "\n".join(lines + _eager_steps(recording))


def _snapshot(tensors: Sequence[Tensor]) -> Callable[[], None]:
    """What it returns puts the tensors' bytes back, and leaves their versions alone."""
    storages = {tensor.untyped_storage()._cdata: tensor.untyped_storage() for tensor in tensors}
    copies = [(storage, storage.clone()) for storage in storages.values()]

    def restore() -> None:
        for storage, copy in copies:
            storage.copy_(copy)

    return restore


def _measure(
    title: str,
    program: _native.Program,
    inputs: Sequence[Tensor],
    restore: Callable[[], None],
    more: Sequence[str] = (),
) -> Explanation:
    if not program.describe()["operators"]:
        return Explanation("\n".join([f"{title}: no operators", *more]))
    text, facts_json, trace = program.explain(inputs, restore)
    report = Explanation("\n".join([f"{title}:", text.rstrip("\n"), *more]))
    facts = json.loads(facts_json)
    report.verdict, report.speedup_over_serial = facts["verdict"], facts["speedup_over_serial"]
    report.findings = [Finding(*(one[key] for key in Finding._fields)) for one in facts["findings"]]
    report._trace = trace
    return report


def explain(name: str, recording: Recording, inputs: list[Tensor]) -> Explanation:
    """Runs the recording many times, and leaves no trace of that."""
    restore = _snapshot(recording.written + [inputs[i] for i in recording.written_inputs])
    more, backward = _eager_steps(recording), None
    with torch.random.fork_rng([recording.device] if recording.device.type == "cuda" else []):
        try:
            if recorded := recording.backward:
                flight = recording.program.start(inputs, False)
                flight.finish()
                given = recorded.saved_from(flight, inputs) + recorded.unit_seeds()
                title = f"the backward pass of {name}"
                backward = _measure(title, recorded.whole_program(), given, lambda: None)
                more += ["", backward]
                del flight, given
            report = _measure(name, recording.program, inputs, restore, more)
        finally:
            restore()
    report.backward = backward
    return report
