import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "torch"


@pytest.mark.parametrize("name", ["branches", "lstm", "copy_and_compute", "pipeline", "saturated"])
def test_an_example_matches_eager_and_is_recorded(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert "serial" in capsys.readouterr().out
