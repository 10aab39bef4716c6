"""What the caller chooses about a parallelized function."""

from dataclasses import dataclass
from typing import Literal, get_args

Mode = Literal["auto", "serial", "threads", "replay", "live"]
Fusion = Literal["auto", "on", "off"]


@dataclass(frozen=True)
class Options:
    mode: str = "auto"
    fusion: str = "auto"
    check: bool = False

    def __post_init__(self) -> None:
        if self.mode not in get_args(Mode):
            modes = ", ".join(get_args(Mode))
            raise ValueError(f"unknown mode {self.mode!r}; the modes are {modes}")
        if self.fusion not in get_args(Fusion):
            raise ValueError(f'fusion is "auto", "on" or "off", not {self.fusion!r}')
