"""Says in a few lines what became of many calls."""

import collections
from collections.abc import Iterable, Mapping, Sequence

from launcher.torch import _native
from launcher.torch.calls.parts import Account, Part

_MAX_NAMES = 4
_MAX_LINES = 3
_MAX_PARTS = 12


def _commonest(counts: Iterable[tuple[str, int]], limit: int) -> list[tuple[str, int]]:
    totals: collections.Counter[str] = collections.Counter()
    for name, count in counts:
        totals[name] += count
    return (+totals).most_common(limit)


def describe_parts(parts: Sequence[Part]) -> list[str]:
    replayed = _commonest(((it.name, it.stats.replayed) for it in parts), _MAX_PARTS)
    refused = _commonest(
        (
            (f"{it.name} runs live: {it.shelf.last_refusal}", 1)
            for it in parts
            if it.shelf.last_refusal and not it.stats.replayed
        ),
        _MAX_PARTS,
    )
    lines = [f"  {name} has been replayed {count} times" for name, count in replayed]
    lines += [f"  {text}" for text, _ in refused]
    return ["inside it:", *lines] if lines else []


def summarize(account: Account, eager_lines: Mapping[str, int]) -> str:
    """`eager_lines` has the count of samples for each of the user's lines."""
    lines = []
    for way, note in (("replayed", ""), ("live", ""), ("eager", ", where that measured faster")):
        counts = {name: getattr(stats, way) for name, stats in account.stats.items()}
        names = ", ".join(f"{name} {n}" for name, n in _commonest(counts.items(), _MAX_NAMES))
        if names:
            lines.append(f"{way}: {sum(counts.values())} calls ({names}){note}")
        elif not note:
            lines.append(f"{way}: 0 calls")
    costs = [
        (f"{line} runs eagerly", count * _native.OPERATORS_A_SAMPLE)
        for line, count in eager_lines.items()
    ]
    if costliest := _commonest([*costs, *account.costs.items()], _MAX_LINES):
        lines.append("what cost the most, by the operators that were not replayed:")
        lines += [f"  {count:>9,}  {text}" for text, count in costliest]
    return "\n".join(lines)
