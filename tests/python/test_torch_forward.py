import collections
import dataclasses
import pickle
import re
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch_support import Towers, assert_as_eager, assert_same_state, twins

from launcher.torch import Stats, parallelize


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_values_are_eagers_and_stay_valid(device, mode, context):
    fast, plain = twins(Towers(), device, mode=mode, fusion="off")
    with context():
        xs = [torch.randn(4, 16, device=device) for _ in range(60 if mode == "auto" else 5)]
        assert_close([fast(x) for x in xs], [plain(x) for x in xs])
        report = fast.describe(xs[0])
    assert fast.stats == Stats(replayed=len(xs) - 1, recorded=1)
    assert ("the fastest measured" if mode == "auto" else f"last run: {mode}") in report


def test_views_and_writes_keep_their_order(device, mode):
    def function(x, y):
        before = x[0] * 2
        x[0].add_(y[1])
        table = torch.zeros(4, 4, device=device)
        table[1:3, ::2] = x.t()[:2, :2]
        table[0, 0] = 5.0
        total = torch.tensor(1.0, device=device)
        total += table.sum()
        torch.mul(x, 3, out=y)
        return before, table.t(), table[1].clone(), total, x, x[1:], y.sum().unsqueeze_(0)

    assert_as_eager(function, lambda: list(torch.randn(2, 4, 4, device=device)), mode=mode)


def test_arguments_that_share_memory_get_their_own_recording(device):
    def function(a, b):
        a.add_(1)
        return a * b

    fast = parallelize(function)
    for pick in [lambda t: (t[:4], t[4:8]), lambda t: (t[:4], t[2:6]), lambda t: (t, t)] * 3:
        ours, theirs = (torch.arange(8.0, device=device) for _ in range(2))
        assert_close(fast(*pick(ours)), function(*pick(theirs)))
    assert fast.stats.replayed >= 3


def test_an_argument_may_lie_beside_a_variable(device):
    rows = torch.randn(4, 4, device=device)
    weight = rows[3]
    fast = parallelize(lambda x: x.sin() * weight)
    for row in (1, 1, 1, 2, 2, 2):
        assert_close(fast(rows[row]), rows[row].sin() * weight)
    assert fast.stats.replayed == 4


def test_an_argument_may_be_a_variable_too(device):
    state = torch.zeros(3, device=device)
    fast = parallelize(lambda x: state.add_(1) * x)
    for count, x in enumerate([torch.ones_like(state)] * 3 + [state] * 3, 1):
        assert_close(fast(x), state * (count if x is state else 1))


OPERATORS = {
    "several results": lambda x: (x.sort().values, x.topk(2).indices, torch.var_mean(x)),
    "lists": lambda x: torch.cat([x, *x.chunk(2)]).softmax(0),
    "indexing": lambda x: x[[0, 2]] + x[x[:2, 0].argsort()],
    "masks": lambda x: torch.where(x > 0, x, 0.0).masked_fill(x < -1, 2),
    "types": lambda x: ((x * 4).long() // 2, x.double() + 1, x.half() * 0.5),
    "factories": lambda x: x + torch.arange(8, device=x.device) + torch.eye(8, device=x.device),
    "empty": lambda x: (x[:0] * 2, x[:0].sum()),
    "images": lambda x: F.max_pool2d(F.conv2d(x[None, None], x[None, None, :3, :3]), 2),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "a number at an index": lambda x: (
        (y := x * 2).index_put_((x[0].argsort()[:2],), torch.tensor(0.0)) + y
    ),
    "transforms": lambda x: torch.fft.rfft(x).abs(),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(device, name):
    OPERATORS[name](torch.randn(8, 8, device=device))  # The first use may change a setting.
    assert_as_eager(OPERATORS[name], lambda: [torch.randn(8, 8, device=device)], mode="replay")


def test_results_too_large_to_copy(device):
    assert_as_eager(lambda x: (x * 2).sin(), lambda: [torch.randn(5 << 20, device=device)])


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    scale: float


def test_nested_arguments_and_results(device):
    @parallelize
    def fast(batch, *, more):
        return {
            "pair": Pair(batch.x * batch.scale, None),
            "n": 3,
            "b": Batch(more["y"][0] + 1, 0.5),
        }

    for scale in (2.0, 2.0, 3.0, 3.0, 3.0):
        x, y = torch.randn(2, 3, device=device)
        result = fast(Batch(x, scale), more={"y": [y]})
        assert_close((result["pair"].left, result["b"].x), (x * scale, y + 1))
        assert (result["pair"].right, result["n"], result["b"].scale) == (None, 3, 0.5)
    assert fast.stats.replayed == 2


def test_equal_numbers_of_different_types_are_told_apart(device):
    fast, x = parallelize(lambda x, k: 1 / (x * k)), torch.ones(2, dtype=torch.int64, device=device)
    for k in (0, 0.0, -0.0, False) * 3:
        assert_close(fast(x, k), 1 / (x * k))


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_batch_norm_statistics_and_eval(device, mode, context):
    fast, plain = twins(Towers(extra=lambda: nn.BatchNorm1d(16)), device, mode=mode)
    for training in (True, True, False, False, True, False):
        x = torch.randn(8, 16, device=device)
        with context():
            assert_close(fast.train(training)(x), plain.train(training)(x))
        assert_same_state(fast, plain)
    assert fast.stats.recorded == 2


def test_dropout_draws_what_eager_draws(device, mode):
    fast, plain = twins(Towers(extra=nn.Dropout), device, mode=mode)
    x = torch.randn(8, 16, device=device)
    runs = []
    for model in (fast, plain):
        torch.manual_seed(1)
        runs.append([*(model(x) for _ in range(4)), torch.rand(3, device=device)])
    assert_close(*runs)
    assert not runs[0][2].equal(runs[0][3])
    assert fast.stats.replayed == 3


def test_autocast_is_part_of_the_signature(device):
    fast, plain = twins(Towers(), device)
    x = torch.randn(4, 16, device=device)
    for enabled in (True, False) * 2:
        with torch.autocast(device, torch.bfloat16, enabled):
            assert_close([plain(x), plain(x)], [fast(x), fast(x)])
    assert fast.stats.recorded == 2


def test_an_operators_error_reaches_the_caller_and_the_next_call_works():
    fast, x = parallelize(lambda x, i: x[i] * 2), torch.arange(3.0)
    fast(x, torch.tensor([0]))
    with pytest.raises(IndexError, match="out of bounds"):
        fast(x, torch.tensor([7]))
    assert fast(x, torch.tensor([2])).item() == 4


def test_threads_may_share_a_function(device):
    fast, results = parallelize(lambda x: x.sin() + x.cos()), {}
    xs = list(torch.randn(4, 64, device=device))
    fast(xs[0])

    def work(i):
        results[i] = [fast(xs[i]) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(results, {i: [x.sin() + x.cos()] * 20 for i, x in enumerate(xs)})


def test_a_wrapped_module_is_still_that_module():
    model = Towers()
    fast = parallelize(model)
    assert list(fast.state_dict()) == list(model.state_dict())
    assert fast.towers is model.towers
    assert not fast.eval().training and not model.training
    x = torch.randn(2, 16)
    assert_close(pickle.loads(pickle.dumps(fast))(x), model(x))


def test_methods_can_be_decorated():
    class Scaled:
        def __init__(self, k):
            self.k = k

        @parallelize(mode="threads")
        def apply(self, x):
            return x * self.k

    for scaled in [Scaled(2), Scaled(3)] * 3:
        assert scaled.apply(torch.ones(())).item() == scaled.k
    assert Scaled.apply.stats.replayed == 3


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="unknown mode 'fast'"):
        parallelize(torch.sin, mode="fast")
    with pytest.raises(TypeError, match="a function or a module, not int"):
        parallelize(3)


@pytest.mark.parametrize("size", [8, 1 << 20])
def test_copies_and_cpu_operators_beside_the_gpu(gpu, mode, size):
    def later(x):
        return x.sin().to("cpu")

    def function(host, x):
        return (host * 2).to("cuda") + x.sin(), x.cos().cpu() + later(x), x * host[0]

    assert_as_eager(function, lambda: [torch.randn(size), torch.randn(size).cuda()], mode=mode)


def test_no_result_is_copied_into_place(gpu):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2), nn.Linear(7, 7)
    fast = parallelize(nn.Sequential(*layers).to(gpu), mode="replay")
    x = torch.randn(2, 3, 16, 16, device=gpu)
    for _ in range(3):
        fast(x).sum().backward()
    assert "copied" not in fast.describe(x)


def test_a_call_does_not_wait_for_itself(gpu, mode):
    fast, x = parallelize(lambda x: x * 2 + 1, mode=mode, fusion="off"), torch.ones(8, device=gpu)
    for _ in range(60):
        fast(x).sum().item()
    torch.cuda._sleep(400_000_000)
    result = fast(x)
    assert not torch.cuda.current_stream().query()
    assert result.tolist() == [3] * 8


def test_replays_are_enqueued_without_waiting(gpu):
    fast, x = parallelize(lambda x: x * 2 + 1, mode="replay"), torch.zeros(8, device=gpu)
    for moved in [x + value for value in range(6)]:
        fast(moved)
    torch.cuda._sleep(400_000_000)
    results = [fast(x + value) for value in range(5)]
    assert not torch.cuda.current_stream().query()
    assert [result[0].item() for result in results] == [1, 3, 5, 7, 9]


def test_a_call_is_ordered_on_the_callers_stream(gpu):
    fast, x = parallelize(lambda x: x * 2 + x.abs()), torch.zeros(1 << 20, device=gpu)
    torch.cuda.synchronize()
    for value in range(5):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(5_000_000)
            x.fill_(value)
            assert fast(x).mean().item() == 3 * value


@pytest.mark.parametrize(("inner", "has_large_workspaces"), [(256, False), (100_000, True)])
def test_products_side_by_side_have_the_workspaces_that_they_use(gpu, inner, has_large_workspaces):
    pairs = [(torch.randn(32, inner, device=gpu), torch.randn(inner, 256, device=gpu))] * 4
    fast = parallelize(lambda: [a @ b for a, b in pairs], mode="replay")
    for _ in range(3):
        assert_close(fast(), [a @ b for a, b in pairs], rtol=0, atol=0)
    assert fast.stats.replayed == 2
    temporaries = float(re.search(r"([\d.]+) MiB of temporaries", fast.describe())[1])
    assert (temporaries > 16) == has_large_workspaces
