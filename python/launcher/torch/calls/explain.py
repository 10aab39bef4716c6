"""Says how calls run, and measures whether a recording's work overlaps."""

import collections
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from launcher.torch import _native
from launcher.torch.calls.recording import Recording
from launcher.torch.calls.undo import leaving_no_trace
from launcher.torch.proof.places import labels_for
from launcher.torch.proof.tree import Call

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
    if passes := facts["passes"]:
        lines.append(f"  passes if fused: {', '.join(passes)}")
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


def describe(name: str, recording: Recording) -> str:
    lines = [f"{name} is replayed whole", *_describe("call", recording.native.forward.describe())]
    if backward := recording.native.backward:
        lines += _describe("backward", backward.describe())
    return "\n".join(lines)


def _describe_tally(title: str, tally: dict[str, Any]) -> list[str]:
    if not (tally["deferred"] or tally["first_sights"] or tally["barriers"]):
        return []
    lines = [
        f"{title}: {tally['deferred']} operators were queued, {tally['in_stretches']} of them "
        f"replayed in stretches; {tally['first_sights']} ran at once, with new layouts",
        f"  launching took {tally['launching_us']} us, and Python waited {tally['waiting_us']} us",
    ]
    if in_parts := tally["in_parts"]:
        lines.append(f"  {in_parts} more were in the parts that were replayed")
    commonest = collections.Counter(tally["barriers"]).most_common(2 * _MAX_NAMED_OPERATORS)
    return lines + [f"  {count} waited for the queue: {cause}" for cause, count in commonest]


def describe_live(name: str, cause: str, live: _native.Live) -> list[str]:
    lines = [f"{name} runs live: {cause}"]
    if live.has_given_up:
        lines.append("for now it runs eagerly, which measured faster")
    lines += _describe_tally("last live call", live.last_call)
    return lines + _describe_tally("last backward pass after one", live.last_backward)


def _measure(
    title: str,
    program: _native.Program,
    inputs: Sequence[Tensor],
    restore: Callable[[], None],
    labels: Sequence[str],
    more: Sequence[str] = (),
) -> Explanation:
    if not program.describe()["operators"]:
        return Explanation("\n".join([f"{title}: no operators", *more]))
    text, facts_json, trace = program.explain(inputs, restore, labels)
    report = Explanation("\n".join([f"{title}:", text.rstrip("\n"), *more]))
    facts = json.loads(facts_json)
    report.verdict, report.speedup_over_serial = facts["verdict"], facts["speedup_over_serial"]
    report.findings = [Finding(*(one[key] for key in Finding._fields)) for one in facts["findings"]]
    report._trace = trace
    return report


def explain(name: str, recording: Recording, function: object, call: Call) -> Explanation:
    """Runs the recording many times, and leaves no trace of that."""
    native, more, backward = recording.native, [], None

    def labels(program: _native.Program) -> list[str]:
        return labels_for(program.origins, recording.origins, function, call.objects)

    with leaving_no_trace(recording, native.written_by(call.tensors)) as restore:
        if program := native.backward:
            given, title = (
                native.sample_backward_inputs(call.tensors),
                f"the backward pass of {name}",
            )
            backward = _measure(title, program, given, lambda: None, labels(program))
            more = ["", backward]
            del given
        inputs = native.inputs_for(call.tensors)
        report = _measure(name, native.forward, inputs, restore, labels(native.forward), more)
    report.backward = backward
    return report
