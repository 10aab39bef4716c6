"""Makes small GPU work fast. See docs/python.md."""

from launcher._client import Client, Prepared, Shared
from launcher._core import version as _version
from launcher._graph import Graph
from launcher._launcher import Job, Launcher
from launcher._results import Error, Result

__version__ = _version()
__all__ = ["Client", "Error", "Graph", "Job", "Launcher", "Prepared", "Result", "Shared"]
