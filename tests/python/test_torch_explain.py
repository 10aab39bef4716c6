import copy
import json
import re

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import Towers, assert_same_state

from launcher.torch import parallelize


def labels_of(report):
    return [label for finding in report.findings for label in finding.labels]


def test_findings_name_the_module_and_the_line(device, tmp_path):
    size = 2048 if device == "cuda" else 192
    layers = [nn.Linear(size, size).to(device) for _ in range(3)]

    def function(x):
        for layer in layers:
            x = layer(x)
        return x

    report = parallelize(function, mode="serial").explain(torch.randn(size, size, device=device))
    line = function.__code__.co_firstlineno + 2
    place = rf"layers\[\d\] \(Linear\) at test_torch_explain.py:{line}"
    assert report.verdict == report.findings[0].code and report.verdict in report
    assert labels_of(report) and all(re.fullmatch(place, label) for label in labels_of(report))
    assert re.search(f"the backward pass of {place}", report.backward) and report.backward in report
    report.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "aten::addmm#2" in {event.get("name") for event in events}


@pytest.mark.parametrize("earlier_calls", [2, 3, 5])
@pytest.mark.parametrize("zeroes", [True, False])
def test_explaining_has_the_effect_of_one_call(device, earlier_calls, zeroes):
    def make_step(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

        def step(x):
            if zeroes:
                optimizer.zero_grad()
            model(x.mul_(1.5)).square().mean().backward()
            optimizer.step()

        return step

    model = Towers(2, 1, extra=lambda: nn.Sequential(nn.BatchNorm1d(16), nn.Dropout())).to(device)
    plain = copy.deepcopy(model)
    fast, step = parallelize(make_step(model), mode="threads"), make_step(plain)
    seen = []
    for call, last in ((fast, fast.explain), (step, step)):
        torch.manual_seed(1)
        x = torch.randn(8, 16, device=device)
        for _ in range(earlier_calls):
            call(x)
        seen.append((last(x), x, torch.rand(3, device=device)))
    assert seen[0][0].verdict is not None
    assert_close(seen[0][1:], seen[1][1:])
    assert_same_state(model, plain, rtol=1e-4, atol=1e-4)


def test_a_live_function_is_called_once_and_says_why():
    total = torch.zeros(())
    fast = parallelize(lambda: total.add_(1).item() + 1)
    reports = [fast.explain(), fast.explain()]
    assert total.item() == 2
    assert all("reads a tensor's value" in report and not report.verdict for report in reports)
    with pytest.raises(ValueError, match="there is no timeline"):
        reports[0].save_trace("unused.json")


def test_a_function_without_operators():
    assert "no operators" in parallelize(lambda x: x.t()).explain(torch.ones(2, 2))


def test_describing_runs_nothing(device):
    total = torch.zeros(3, device=device)
    fast = parallelize(lambda: (total.add_(1).sin().exp(), total.cos().exp()))
    assert "no recording" in fast.describe()
    fast()
    assert "5 operators, 3 on the longest path" in fast.describe()
    assert total.tolist() == [1, 1, 1]
