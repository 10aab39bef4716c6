"""Keeps the extension from being loaded into a PyTorch that it was not built for."""

from pathlib import Path

_REBUILD = "pip install --force-reinstall --no-deps --no-cache-dir <launcher's source folder>"


def require_matching_torch() -> None:
    """Raises ImportError unless the installed PyTorch is the one that the build saw."""
    try:
        import torch
    except ModuleNotFoundError as error:
        raise ImportError(
            f"launcher.torch needs PyTorch 2.11. Install it, then run: {_REBUILD}"
        ) from error
    note = Path(__file__).parent.with_name("built_for.txt")
    if not note.exists():
        raise ImportError(
            f"launcher was built without PyTorch 2.11, and {torch.__version__} is installed. "
            f"With 2.11 installed, run: {_REBUILD}"
        )
    built_for = note.read_text().strip()
    if built_for != str(torch.__version__):
        raise ImportError(
            f"launcher.torch was built for PyTorch {built_for}, but {torch.__version__} is "
            f"installed. Run: {_REBUILD}"
        )
