"""Python's and NumPy's values, in the forms that a DAG has."""

import json
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex

import numpy as np

from launcher._results import Error

Shape = SupportsIndex | Iterable[SupportsIndex]


def plain(value: Any) -> Any:
    """Python's own form of a NumPy number or array. Anything else is returned as it is."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def as_array(value: object) -> object:
    """A NumPy number as an array without dimensions. Anything else is returned as it is."""
    return np.asarray(value) if isinstance(value, np.generic) else value


def shape_of(shape: Shape) -> list[int]:
    """One number stands for one dimension."""
    lengths = plain(shape)
    try:
        return [
            operator.index(n) for n in (lengths if isinstance(lengths, Iterable) else [lengths])
        ]
    except TypeError:
        raise Error("invalid_argument", f"a shape is whole numbers, not {shape!r}") from None


def dtype_name(dtype: Any) -> str:
    """Of a name, or of a type of Python's, NumPy's or PyTorch's."""
    if isinstance(dtype, type | np.dtype):
        return str(np.dtype(dtype).name)
    return str(dtype).removeprefix("torch.")


def _for_json(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray) and value.dtype != np.longdouble:
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    if isinstance(value, type | np.dtype) or type(value).__name__ == "dtype":
        return dtype_name(value)
    raise TypeError(f"a value of type {type(value).__name__}")


_ENCODER = json.JSONEncoder(default=_for_json)


def to_json(value: object) -> str:
    """JSON that the launcher reads, which has NaN and the infinities as strings."""
    try:
        text = _ENCODER.encode(value)
    except (TypeError, ValueError) as error:
        raise Error("invalid_argument", f"cannot put this in a DAG or request: {error}") from None
    if "NaN" in text or "Infinity" in text:
        return json.dumps(json.loads(text, parse_constant=str))
    return text
