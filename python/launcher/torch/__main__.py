"""python -m launcher.torch: runs a script or a module under enabled()."""

import argparse
import builtins
import contextlib
import importlib.abc
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType


class _AfterTorch(importlib.abc.MetaPathFinder):
    """A script may set PyTorch's environment variables first, so it is left to import that."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            sys.meta_path.remove(self)
            execute(module)
            if threading.current_thread() is threading.main_thread():
                self._action()

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m launcher.torch",
        usage="%(prog)s [options] (SCRIPT | -m MODULE) [arguments]",
        description="Runs a PyTorch program, unedited, and replays or launches its operators.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--mode", default="auto", choices=["auto", "serial", "threads", "replay", "live"]
    )
    parser.add_argument("--fusion", default="auto", choices=["auto", "on", "off"])
    parser.add_argument(
        "--check", action="store_true", help="also run each replay eagerly, and compare"
    )
    parser.add_argument("--quiet", action="store_true", help="print no summary at the end")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.command:
        parser.error("name a script, or a module after -m")
    if not options.is_module and not Path(options.command[0]).exists():
        parser.error(f"there is no script {options.command[0]!r}")
    return options


def _run(target: str, is_module: bool) -> None:
    """As Python does: the program stays __main__ for its threads and exit handlers."""
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program)["__builtins__"] = builtins
    run_module = vars(runpy)["_run_module_as_main"]
    path = Path(target).absolute()
    if is_module:
        run_module(target)
    elif pkgutil.get_importer(str(path)) is not None:  # A folder or an archive.
        sys.path[: 0 if sys.flags.safe_path else 1] = [str(path)]
        run_module("__main__", alter_argv=False)
    else:
        if not sys.flags.safe_path:
            sys.path[0] = str(path.resolve().parent)
        loader = importlib.machinery.SourceFileLoader("__main__", str(path))
        vars(program).update(__file__=str(path), __cached__=None, __loader__=loader)
        exec(compile(path.read_bytes(), path, "exec"), vars(program))


def main() -> None:
    options, process = _parse(), os.getpid()
    sys.argv = options.command
    with contextlib.ExitStack() as stack:

        def start() -> None:
            from launcher.torch import enabled

            found = stack.enter_context(
                enabled(mode=options.mode, fusion=options.fusion, check=options.check)
            )

            def report() -> None:
                # Under torchrun, one rank speaks for all.
                if os.getpid() == process and os.environ.get("RANK", "0") == "0":
                    lines = found.describe().splitlines()
                    print(*(f"launcher: {line}" for line in lines), sep="\n", file=sys.stderr)

            if not options.quiet:
                stack.callback(report)

        if "torch" in sys.modules:
            start()
        else:
            sys.meta_path.insert(0, _AfterTorch(start))
        _run(options.command[0], options.is_module)


if __name__ == "__main__":
    main()
