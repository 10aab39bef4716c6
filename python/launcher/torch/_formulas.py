"""The arithmetic of pointwise ATen operators, in the terms that the launcher can fuse."""

from collections.abc import Callable
from typing import Any

import torch

from launcher.torch._trace import Applied, Formula, Literal, Step, Term, View

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_READABLE = (*_FLOATS, torch.bool, torch.uint8, torch.int32, torch.int64)


class _Opaque(Exception):
    """This call of the operator has no formula."""


class _Builder:
    """Computes as PyTorch's kernels do: in float32 or float64, with one rounding at the end."""

    def __init__(self, dtype: torch.dtype) -> None:
        if dtype not in _FLOATS:
            raise _Opaque
        self.dtype = dtype
        self.terms: list[View | Applied] = []
        self._wide = torch.promote_types(dtype, torch.float32)

    def __call__(self, op: str, *arguments: Any) -> Term:
        return self._add(Applied(op, self._wide, [self._operand(value) for value in arguments]))

    def rounded(self, value: Any) -> Term:
        """For a number that the kernel converts to the tensors' type."""
        return self._add(Applied("cast", self.dtype, [self._operand(value)]))

    def read(self, view: Any) -> Term:
        if not isinstance(view, View) or view.dtype not in _READABLE:
            raise _Opaque
        return self._add(view)

    def _operand(self, value: Any) -> Term | float:
        if isinstance(value, Term):
            return value
        if isinstance(value, View):
            is_narrower = value.dtype in _FLOATS and (
                torch.promote_types(value.dtype, self.dtype) == self.dtype
            )
            if not is_narrower and value.dtype != torch.bool:
                raise _Opaque
            return self.read(value)
        number = value.number if isinstance(value, Literal) else value
        if not isinstance(number, int | float):
            raise _Opaque
        return float(number)

    def _add(self, term: View | Applied) -> Term:
        self.terms.append(term)
        return Term(len(self.terms) - 1)


def _scaled(f: _Builder, value: Any, factor: Any) -> Any:
    return value if factor == 1 else f("mul", factor, value)


def _divide(f: _Builder, a: Any, b: Any, rounding: str | None = None) -> Term:
    if rounding is not None:
        raise _Opaque
    return f("div", a, b)


def _power(f: _Builder, x: Any, exponent: Any) -> Term:
    """PyTorch's special cases, which differ from pow() at zeros and infinities."""
    if exponent == 1:
        return f("cast", x)
    if exponent in (2, 3):
        square = f("mul", x, x)
        return square if exponent == 2 else f("mul", square, x)
    if exponent in (0.5, -0.5):
        if f.dtype == torch.float16:  # Its kernels differ between devices.
            raise _Opaque
        return f("sqrt" if exponent > 0 else "rsqrt", x)
    if exponent in (-1, -2):
        return f("div", 1, x if exponent == -1 else f.rounded(f("mul", x, x)))
    return f("pow", x, exponent if isinstance(exponent, View) else f.rounded(exponent))


def _clamp(f: _Builder, x: Any, low: Any, high: Any = None) -> Term:
    raised = f("cast", x) if low is None else f("maximum", x, low)
    return raised if high is None else f("minimum", raised, high)


def _batch_norm(
    f: _Builder, x: View, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any
) -> Term:
    training, _, epsilon = rest
    if training:
        raise _Opaque
    ones = (1,) * (len(x.sizes) - 2)

    def by_channel(view: Any) -> Term:
        if not isinstance(view, View):
            raise _Opaque
        return f.read(view._replace(sizes=view.sizes + ones, strides=view.strides + ones))

    scale = f("rsqrt", f("add", by_channel(variance), epsilon))
    if weight is not None:
        scale = f("mul", scale, by_channel(weight))
    scaled = f("mul", f("sub", x, by_channel(mean)), scale)
    return scaled if bias is None else f("add", scaled, by_channel(bias))


def _plain(op: str) -> Callable[..., Term]:
    return lambda f, *arguments: f(op, *arguments)


def _gelu(approximate: str) -> str:
    return "gelu_tanh" if approximate == "tanh" else "gelu"


_AS_NAMED = ("neg", "abs", "relu", "mul", "maximum", "minimum", "exp", "log", "sqrt", "rsqrt")
_ALSO_AS_NAMED = ("sin", "cos", "erf", "sigmoid", "tanh", "silu")
_BACKWARD_AS_NAMED = ("sigmoid_backward", "tanh_backward", "silu_backward")
#: Each takes a builder and the operator's arguments, without its `out`.
_RULES: dict[str, Callable[..., Term]] = {
    **{op: _plain(op) for op in (*_AS_NAMED, *_ALSO_AS_NAMED, *_BACKWARD_AS_NAMED)},
    "add": lambda f, a, b, alpha: f("add", a, _scaled(f, b, alpha)),
    "sub": lambda f, a, b, alpha: f("sub", a, _scaled(f, b, alpha)),
    "rsub": lambda f, a, b, alpha: f("sub", b, _scaled(f, a, alpha)),
    "div": _divide,
    "reciprocal": lambda f, x: f("div", 1, x),
    "pow": _power,
    "addcmul": lambda f, x, a, b, value: f("add", x, _scaled(f, f("mul", a, b), value)),
    "addcdiv": lambda f, x, a, b, value: f("add", x, _scaled(f, f("div", a, b), value)),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda f, x, high: _clamp(f, x, None, high),
    "hardtanh": _clamp,
    "leaky_relu": lambda f, x, slope: f("where", f("less", 0, x), x, f("mul", x, slope)),
    "gelu": lambda f, x, approximate: f(_gelu(approximate), x),
    "where": lambda f, mask, a, b: f("where", f.read(mask), a, b),
    "masked_fill": lambda f, x, mask, value: f("where", f.read(mask), value, x),
    "clone": lambda f, x, *_: f("cast", x),
    "_to_copy": lambda f, x, *_: f("cast", f.read(x)),
    "copy": lambda f, _, x, non_blocking: f("cast", f.read(x)),
    "native_batch_norm": _batch_norm,
    "cudnn_batch_norm": _batch_norm,
    "threshold_backward": lambda f, g, x, limit: f("threshold_backward", g, x, f.rounded(limit)),
    "gelu_backward": lambda f, g, x, approximate: f(_gelu(approximate) + "_backward", g, x),
    "leaky_relu_backward": lambda f, g, x, slope, _: f(
        "where", f("less", 0, x), g, f("mul", g, slope)
    ),
    "native_dropout_backward": lambda f, g, mask, scale: f("mul", f("mul", g, mask), scale),
}
#: The launcher's name for each, and whether it takes the arguments the other way round.
_COMPARISONS = {
    "lt": ("less", False),
    "le": ("less_equal", False),
    "gt": ("less", True),
    "ge": ("less_equal", True),
    "eq": ("equal", False),
    "ne": ("not_equal", False),
}
_OVERLOADS = {"", "Tensor", "Scalar", "self", "Tensor_mode", "Tensor_Scalar", "Tensor_Tensor"}


def _overlaps_itself(view: View) -> bool:
    reach = 1
    for stride, size in sorted(zip(view.strides, view.sizes, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def formula_of(step: Step) -> Formula | None:
    """None unless the step writes one tensor, each element from its arguments' same element."""
    name = step.name.removeprefix("aten::")
    if name.endswith("_"):
        name, output = name[:-1], step.arguments[0]
    else:
        output = step.products[0].view if step.products and not step.products[0].position else None
    if (
        step.overload not in _OVERLOADS
        or not isinstance(output, View)
        or step.writes != [output.slot]
        or 0 in output.sizes
        or _overlaps_itself(output)
    ):
        return None
    try:
        if name in _COMPARISONS and output.dtype == torch.bool:
            (op, is_swapped), (a, b) = _COMPARISONS[name], step.arguments
            # Beside a tensor with dimensions, one without takes the other's type.
            if not isinstance(a, View) or (
                isinstance(b, View) and b.sizes and not a.sizes and a.dtype != b.dtype
            ):
                return None
            f = _Builder(a.dtype)
            operands = [a, f.rounded(b)]
            f(op, *(operands[::-1] if is_swapped else operands))
        elif name in _RULES:
            f = _Builder(output.dtype)
            _RULES[name](f, *step.arguments)
        else:
            return None
    except _Opaque:
        return None
    is_declared = all(term.slot in step.reads for term in f.terms if isinstance(term, View))
    return Formula(output, f.terms) if is_declared else None
