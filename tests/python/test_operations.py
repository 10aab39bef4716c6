"""Operations against NumPy's of the same name."""

import math

import numpy as np
import pytest

import launcher

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
FLOATS = ["float16", "float32", "float64"]
RANDOM = np.random.default_rng(1)


def values(shape, dtype="float32", low=-4, high=5):
    """Small whole numbers, with many ties."""
    if dtype == "bool":
        low, high = 0, 2
    return np.asarray(RANDOM.integers(max(low, 0) if dtype[0] == "u" else low, high, shape), dtype)


class Cases:
    """Many operations in one graph, each with what it should give."""

    def __init__(self):
        self.graph, self.inputs, self.wanted = launcher.Graph(), {}, {}

    def buffer(self, array):
        if not isinstance(array, np.ndarray):
            return array
        name = self.graph.buffer(array.shape, array.dtype)
        self.inputs[name] = array.copy()
        return name

    def expect(self, wanted, buffer, label="", tolerance=0):
        name = f"{len(self.wanted)} {label}"
        self.graph.output(buffer, name)
        self.wanted[name] = np.asarray(wanted), tolerance

    def add(self, wanted, op, *inputs, tolerance=0, onto=None, **fields):
        """With `onto`, the output is the input at that position."""
        buffers = [self.buffer(each) for each in inputs]
        out = self.graph.op(op, *buffers, out=None if onto is None else buffers[onto], **fields)
        self.expect(wanted, out, f"{op} {fields} {[np.shape(i) for i in inputs]}", tolerance)

    def check(self, engine, fusion="off"):
        for mode in ["threads", "replay"]:
            result = engine.run(self.graph, self.inputs, mode=mode, fusion=fusion)
            assert (result.mode, result.warnings) == (mode, [])
            for name, (wanted, tolerance) in self.wanted.items():
                found = result[name]
                assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), name
                if tolerance:
                    np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=name)
                else:
                    np.testing.assert_array_equal(found, wanted, err_msg=name)


def tolerance_of(dtype):
    return 8 * float(np.finfo(dtype).eps)


def test_comparisons_logic_and_where(each_engine):
    cases = Cases()
    for dtype in ["bool", *INTEGERS, *FLOATS]:
        a, b = values((3, 1, 5), dtype), values((4, 5), dtype)
        if dtype in FLOATS:
            a[0, 0, :2] = np.nan, -0.0
        for op in ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]:
            cases.add(getattr(np, op)(a, b), op, a, b)
            cases.add(getattr(np, op)(1, a), op, 1, a)
        for op in ["logical_and", "logical_or"]:
            cases.add(getattr(np, op)(a, b), op, a, b.astype("float32"))
        cases.add(np.logical_not(a), "logical_not", a)
        cases.add(a.astype(bool), "cast", a, dtype="bool")
        cases.add(np.where(a, b, a), "where", a, b, a)
        cases.add(np.where(a, 1, b).astype(dtype), "where", a, 1, b)
    cases.add(np.array([1, 2]), "where", np.array([True, False]), 1, 2)
    cases.add(np.float32([0, -np.inf]), "where", np.array([True, False]), 0, -np.inf)
    cases.check(each_engine)


def test_the_new_types_and_truth_values_fuse(each_engine):
    cases = Cases()
    op = cases.graph.op
    for dtype in ["int8", "int16", "uint16", "uint32", "float16"]:
        a, b = values(70000, dtype, -100, 100), values(70000, dtype)
        x, y = cases.buffer(a), cases.buffer(b)
        mask = op("logical_or", op("greater_equal", x, y), op("logical_not", y))
        truth = op("cast", op("cast", op("mul", x, 64), dtype="bool"), dtype=dtype)
        picked = op("where", mask, op("abs", op("sub", x, y)), truth)
        cases.expect(np.where((a >= b) | (b == 0), abs(a - b), (a * 64 != 0).astype(dtype)), picked)
    cases.check(each_engine, "off")
    cases.check(each_engine, "on")


def test_functions(each_engine):
    cases = Cases()
    erf = np.vectorize(math.erf)
    for dtype in FLOATS:
        x = (values(37, dtype, -20, 20) / 4).astype(dtype)
        wide = x.astype("float64")
        inner = math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3)
        for wanted, op, inputs, fields in [
            *[
                (getattr(np, op)(wide), op, [x], {})
                for op in ["abs", "sin", "cos", "floor", "round"]
            ],
            (erf(wide), "erf", [x], {}),
            (wide / (1 + np.exp(-wide)), "silu", [x], {}),
            ((abs(wide) + 1) ** -0.5, "rsqrt", [abs(x) + 1], {}),
            (wide / 2 * (1 + np.tanh(inner)), "gelu", [x], {"approximate": "tanh"}),
            (wide**3, "pow", [x, 3], {}),
            (2**wide, "pow", [2, x], {}),
        ]:
            cases.add(wanted.astype(dtype), op, *inputs, tolerance=tolerance_of(dtype), **fields)
    for dtype in INTEGERS:
        x, powers = values(37, dtype), values(37, dtype, 0, 9)
        cases.add(abs(x), "abs", x)
        cases.add(x**powers, "pow", x, powers)
        cases.add(x * x + x, "add", x * x, x)
        cases.add(x.astype("int16"), "cast", x, dtype="int16")
        cases.add(x.astype("float32"), "cast", x, dtype="float32")
    cases.check(each_engine)


def test_reshape_transpose_and_slice(each_engine):
    cases = Cases()
    for dtype in ["bool", "int16", "float32", "int64"]:
        x = values((2, 3, 7), dtype, 0, 100)
        for shape in [(-1,), (7, -1), (1, 42, 1)]:
            cases.add(x.reshape(shape), "reshape", x, shape=shape)
        cases.add(x.T, "transpose", x)
        cases.add(x.transpose(1, 2, 0), "transpose", x, axes=[1, -1, 0])
        for start, stop, step in [(1, 6, 2), (None, None, -1), (5, 0, -2), (-1, -4, -9), (3, 3, 2)]:
            given = {"start": start, "stop": stop, "step": step}
            fields = {name: value for name, value in given.items() if value is not None}
            cases.add(x[:, :, start:stop:step], "slice", x, axis=2, **fields)
    square = values((40, 40))
    cases.add(square.T, "transpose", square, onto=0)
    cases.add(square[::-1], "slice", square, step=-1, onto=0)
    cases.add(np.zeros((0, 3), "float32"), "transpose", np.zeros((3, 0), "float32"))
    cases.check(each_engine)


@pytest.mark.parametrize("fusion", ["off", "on"])
def test_a_view_keeps_its_value_when_its_input_changes(each_engine, fusion):
    cases = Cases()
    op, x = cases.graph.op, values((4, 64))
    kept, changed = op("neg", cases.buffer(x)), op("neg", cases.buffer(x + 1))
    rows = [op("slice", op("reshape", it, shape=[2, -1]), start=1) for it in (kept, changed)]
    op("mul", changed, 0, out=changed)
    other = op("exp", op("softmax", op("softmax", kept)))
    cases.expect(-x.reshape(2, -1)[1:].sum(1), op("sum", rows[0], axis=1))
    cases.expect(-(x + 1).reshape(2, -1)[1:].sum(1), op("sum", rows[1], axis=1))
    cases.expect(np.int64(256), op("sum", op("greater", other, 1)))
    cases.check(each_engine, fusion)


def test_reductions(each_engine):
    cases = Cases()
    for dtype in ["float32", "int32", "bool"]:
        x = values((3, 4, 1, 5), dtype)
        for axis in [None, -1, (1, 2), (0, 3), (3, 1, 0), ()]:
            for keepdims in [False, True]:
                fields = {"keepdims": keepdims} | ({} if axis is None else {"axis": axis})
                total = x.sum(**fields, dtype="int64" if dtype == "bool" else dtype)
                cases.add(total, "sum", x, **fields)
                cases.add(x.min(**fields), "min", x, **fields)
                cases.add(x.max(**fields), "max", x, **fields)
                if dtype == "float32":
                    cases.add(x.mean(**fields), "mean", x, tolerance=1e-6, **fields)
    for dtype in [*INTEGERS, *FLOATS]:
        x = values((2, 9000, 3), dtype, 1, 100)
        cases.add(x.min(), "min", x)
        cases.add(x.min((0, 2)), "min", x, axis=[0, 2])
        if dtype in FLOATS:
            x[1, [700, 8000], 1] = np.nan
        for op in ["argmax", "argmin"]:
            for fields in [{}, {"axis": 1}, {"axis": -1, "keepdims": True}, {"keepdims": True}]:
                cases.add(getattr(np, op)(x, **fields), op, x, **fields)
    wide = values((300, 2, 300), "int32")
    cases.add(wide.sum((0, 2), dtype="int32"), "sum", wide, axis=[0, 2])
    cases.check(each_engine)


def test_take_and_put(each_engine):
    cases = Cases()
    for dtype, index_type in zip(
        ["bool", "float16", "int32", "float64"] * 2, INTEGERS, strict=False
    ):
        x = values((4, 5, 4), dtype, 0, 100)
        for indices in [values((), index_type, -4, 4), values((30, 2), index_type, -4, 4)]:
            cases.add(x.take(indices), "take", x, indices)
            for axis in range(3):
                taken, where = x.take(indices, axis), (slice(None),) * axis + (indices,)
                cases.add(taken, "take", x, indices, axis=axis)
                for new in [values(taken.shape, dtype), values(taken.shape[-1:], dtype), 1]:
                    wanted = x.copy()
                    wanted[where] = new
                    cases.add(wanted, "put", x, indices, new, axis=axis)
                    cases.add(wanted, "put", x, indices, new, axis=axis, onto=0)
    order = RANDOM.permutation(1000)
    cases.add(order[order], "take", order, order, onto=0)
    cases.add(order.argsort(), "put", order * 0, order, np.arange(1000), onto=2)
    cases.add(order, "put", order, order[:0], 7)
    cases.check(each_engine)


@pytest.mark.parametrize("index", [3, -4, 2**40, -(2**63)])
@pytest.mark.parametrize(("op", "rest"), [("take", []), ("put", [1])])
def test_an_index_out_of_range_fails_only_its_job(each_engine, mode, op, rest, index):
    graph = launcher.Graph()
    at = graph.buffer(2, "int64", name="at")
    graph.op(op, graph.buffer([3, 2]), at, *rest, axis=0, id="look")
    with pytest.raises(
        launcher.Error, match='task "look" failed: an index in "at" is out of range'
    ):
        each_engine.run(graph, {at: np.array([0, index])}, mode=mode)
    each_engine.run(graph, mode=mode)


def test_matmul_of_vectors_and_stacks(each_engine):
    cases = Cases()
    for dtype in FLOATS:
        for left, right in [
            ((5,), (5,)),
            ((300, 37), (37,)),
            ((2, 3, 8), (8,)),
            ((5,), (5, 3)),
            ((5,), (2, 5, 3)),
            ((2, 3, 8), (8, 4)),
            ((3, 5), (2, 5, 3)),
            ((4, 1, 8), (4, 8, 16)),
            ((2, 1, 3, 5), (3, 5, 7)),
            ((2, 3, 0), (2, 0, 4)),
        ]:
            a, b = values(left, dtype), values(right, dtype)
            product = np.asarray(a @ b)
            cases.add(product, "matmul", a, b)
            for bias in [values(product.shape, dtype), values(product.shape[-1:], dtype)]:
                cases.add(product + bias, "matmul", a, b, bias)
            if a.ndim > 1:
                cases.add(product, "matmul", a.swapaxes(-1, -2), b, transpose_a=True)
            if b.ndim > 1:
                cases.add(product, "matmul", a, b.swapaxes(-1, -2), transpose_b=True)
    a, long = values((3, 4, 4)), values(40000)
    cases.add(a @ a, "matmul", a, a, onto=1)
    cases.add(long @ long, "matmul", long, long)
    cases.check(each_engine)


def test_norms(each_engine):
    cases = Cases()
    for dtype in FLOATS:
        for shape in [(1,), (5, 3), (2, 3, 768), (2, 5001)]:
            x = values(shape, dtype) + 10
            extras = [values(shape[-1], dtype) / 4 for _ in range(2)]
            wide = x.astype("float64")
            for op, y in [("layer_norm", wide - wide.mean(-1, keepdims=True)), ("rms_norm", wide)]:
                normal = y / np.sqrt((y * y).mean(-1, keepdims=True) + 0.01)
                steps = [normal, normal * extras[0], normal * extras[0] + extras[1]]
                for count, wanted in enumerate(steps):
                    tolerance, onto = max(4 * tolerance_of(dtype), 1e-12), 0 if count == 2 else None
                    inputs = [x, *extras[:count]]
                    cases.add(
                        wanted.astype(dtype), op, *inputs, eps=0.01, tolerance=tolerance, onto=onto
                    )
    cases.check(each_engine)


X, WHOLE, FLAGS = values((2, 3)), values(3, "int32"), values(3, "bool")


@pytest.mark.parametrize(
    ("op", "inputs", "fields", "problem"),
    [
        ("reshape", [X], {"shape": [4, -1]}, "cannot reshape float32[2, 3] to [4, -1]"),
        ("reshape", [X], {"shape": [-1, -1]}, "only one -1"),
        ("transpose", [X], {"axes": [0]}, "must name each of the 2 axes"),
        ("sum", [X], {"axis": [1, -1]}, "names axis 1 twice"),
        ("slice", [X], {"step": 0}, '"step" cannot be 0'),
        ("slice", [X], {"start": 2, "step": -1}, "is not a range within axis 0"),
        ("take", [X, X], {}, "indices of an integer type, not float32"),
        ("put", [X, WHOLE, X], {}, "cannot broadcast the values [2, 3] to [3]"),
        ("argmax", [X[:0]], {}, "of no elements"),
        ("add", [FLAGS, FLAGS], {}, "needs numbers, not bool"),
        ("less", [X, WHOLE], {}, "inputs of one type"),
        ("gelu", [X], {"approximate": "fast"}, 'expected "none" or "tanh"'),
        ("layer_norm", [X, X], {}, "a scale of shape [3]"),
        ("matmul", [values((2, 1, 1)), values((3, 1, 1))], {}, "the stacks do not broadcast"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(op, inputs, fields, problem):
    with pytest.raises(launcher.Error) as refusal:
        Cases().add(0, op, *inputs, **fields)
    assert problem in refusal.value.message


def test_a_negative_power_of_an_integer_fails_the_job(each_engine):
    cases = Cases()
    cases.add(0, "pow", 2, np.array([1, -1]))
    with pytest.raises(launcher.Error, match="cannot be raised to a negative power"):
        cases.check(each_engine)


@pytest.mark.parametrize("fusion", ["off", "on"])
@pytest.mark.parametrize(("dtype", "number"), [("float16", 0.1), ("bfloat16", -1e9)])
def test_a_number_is_compared_as_the_buffer_would_hold_it(each_engine, fusion, dtype, number):
    graph = launcher.Graph()
    held = graph.op("neg", graph.buffer([2], dtype, fill=-number))
    for op in ("equal", "less", "greater"):
        graph.output(graph.op(op, held, number), op)
    result = each_engine.run(graph, fusion=fusion)
    assert [result[op].any() for op in ("equal", "less", "greater")] == [True, False, False]
