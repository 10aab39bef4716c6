"""Says in words how a recording runs."""

from typing import Any

from launcher.torch._recording import Recording

# With less width than this, streams have next to nothing to overlap.
_NARROW = 1.15


def _describe(title: str, facts: dict[str, Any]) -> list[str]:
    width = facts["operators"] / max(facts["longest_path"], 1)
    lines = [
        f"{title}: {facts['operators']} operators, {facts['longest_path']} on the longest path, "
        f"so {width:.1f} can run at once on average",
        f"  plan: {facts['streams']} streams, {facts['waits']} waits between them, "
        f"{facts['temporary_bytes'] / 2**20:.1f} MiB of temporaries",
    ]
    if "mode" in facts:
        choice = " (the fastest measured)" if facts["settled"] else ""
        lines.append(f"  last run: {facts['mode']}{choice}, {facts['elapsed_us']:.0f} us")
        lines += (f"  note: {warning}" for warning in facts["warnings"])
    if width < _NARROW:
        lines.append("  nearly every operator needs the one before: only launching can get faster")
    return lines


def explain(recording: Recording) -> str:
    lines = _describe("call", recording.program.describe())
    if recording.backward:
        lines += _describe("backward", recording.backward.describe())
    for optimizer, _ in recording.gradients.steps if recording.gradients else ():
        lines.append(
            f"{type(optimizer).__name__}.step() runs eagerly; with capturable=True and a tensor "
            "as lr it would be recorded"
        )
    return "\n".join(lines)
