#!python
"""Installed as launcherctl and as launcherd: becomes the package's program of that name."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

package = find_spec("launcher")
if package is None or package.origin is None:
    sys.exit("the launcher package is not installed for this Python")
program = Path(package.origin).parent / "bin" / Path(__file__).name
os.execv(program, [str(program), *sys.argv[1:]])
