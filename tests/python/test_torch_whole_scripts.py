"""enabled() and python -m launcher.torch."""

import gc
import re
import subprocess
import sys
import weakref

import pytest
import torch
from torch.testing import assert_close
from torch_support import Towers

from launcher.torch import enabled

SCRIPT = """
import os, sys
assert "torch" not in sys.modules or __name__ != "__main__"
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

def main():
    torch.manual_seed(0)
    device = sys.argv[1]
    model = nn.Sequential(*[m for _ in range(8) for m in (nn.Linear(8, 8), nn.Tanh())]).to(device)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(2):
        for (x,) in DataLoader(TensorDataset(torch.randn(40, 8)), 4, num_workers=2):
            loss = model(x.to(device)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    if os.environ.get("RANK", "0") == "0":
        print(sys.argv[1:], f"{loss.item():.4f}")
    sys.exit(int(sys.argv[2]))

if __name__ == "__main__":
    main()
"""


def run(*arguments, folder):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize("target", [["train.py"], ["-m", "train"]])
def test_a_script_runs_unedited(device, tmp_path, target):
    (tmp_path / "train.py").write_text(SCRIPT)
    arguments = [*target, device, "3", "--quiet", "-m"]
    plain = run(*arguments, folder=tmp_path)
    ours = run("-m", "launcher.torch", *arguments, folder=tmp_path)
    assert (ours.returncode, ours.stdout) == (3, plain.stdout), ours.stderr
    assert "launcher: replayed: 18 calls (Sequential 18)" in ours.stderr
    assert "train.py:" in ours.stderr


def test_a_script_runs_under_torchrun(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    start = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    start.append("--nproc-per-node=2")
    plain = run(*start, "train.py", "cpu", "0", folder=tmp_path)
    ours = run(*start, "-m", "launcher.torch", "train.py", "cpu", "0", folder=tmp_path)
    assert (ours.returncode, ours.stdout) == (0, plain.stdout), ours.stderr
    assert ours.stderr.count("launcher: live:") == 1


def test_a_missing_script_gets_a_message(tmp_path):
    result = run("-m", "launcher.torch", "trian.py", folder=tmp_path)
    assert result.returncode == 2 and "there is no script 'trian.py'" in result.stderr


def train(device, steps=60):
    torch.manual_seed(0)
    model = Towers().to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = sum((model(x) * gain).tanh().mean() for gain in range(1, 9))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return [step(torch.randn(4, 16, device=device)) for _ in range(steps)], model


def test_enabled_finds_the_users_own_step(device):
    with enabled(mode="replay") as found:
        losses, _ = train(device)
    assert_close(losses, train(device)[0], rtol=1e-3, atol=1e-4)
    assert "step" in found.describe().splitlines()[0]


def test_the_summary_keeps_the_cause_when_the_model_is_gone():
    class Talker(Towers):
        def forward(self, x):
            print(end="")
            return super().forward(x)

    with enabled() as found:
        model = Talker()
        for _ in range(60):
            model(torch.randn(4, 16))
        del model
        gc.collect()
    text = found.describe()
    assert re.search(r"Talker: at \S+:\d+ it uses print", text), text
    assert (f"eager: {found.stats.eager} calls" in text) == (found.stats.eager > 0)


def test_a_check_is_not_itself_taken_over():
    model, x = Towers(), torch.randn(4, 16)
    with enabled(mode="replay", check=True) as found:
        for _ in range(60):
            model(x)
    assert found.stats.replayed == 58, found.describe()


def test_nothing_is_taken_over_or_held_after_the_block():
    with enabled() as found:
        _, model = train("cpu", 5)
    before, reference = found.stats, weakref.ref(model)
    for _ in range(4):
        model(torch.randn(4, 16))
    del model
    gc.collect()
    assert found.stats == before and before.replayed and reference() is None


def test_a_model_that_is_dropped_inside_the_block_is_freed():
    with enabled() as found:
        reference = weakref.ref(train("cpu", 5)[1])
        assert found.stats.replayed
        gc.collect()
        assert reference() is None


LASTING = """
import atexit, os, pickle, sys
import torch

class Checkpoint: pass

def depth(n): return n and 1 + depth(n - 1)

atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Checkpoint())))))
os.chdir("/")
sys.setrecursionlimit(10**6)
print(os.path.exists(__file__), __builtins__.len(sys.argv), __package__, depth(100_000))
"""


@pytest.mark.parametrize("target", [["job/__main__.py"], ["job"], ["-m", "job"]])
def test_a_script_is_the_main_module_as_under_python(tmp_path, target):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/__main__.py").write_text(LASTING)
    plain = run(*target, folder=tmp_path)
    launched = run("-m", "launcher.torch", "--quiet", *target, folder=tmp_path)
    assert "Checkpoint" in plain.stdout
    assert (launched.returncode, launched.stdout) == (0, plain.stdout)
