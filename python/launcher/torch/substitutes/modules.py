"""Module.__setattr__, which reads all of a module's tables in order to change one entry."""

from typing import Any

from torch import Tensor
from torch.nn import Buffer, Module, Parameter

from launcher.torch import _native
from launcher.torch.compat.internals import copy_of, table_for_attribute
from launcher.torch.proof.policy import question

_original = copy_of(Module.__setattr__)
_table_for = question(table_for_attribute)


def _set_attribute(module: Module, name: str, value: Any) -> None:
    table = None if isinstance(value, (Parameter, Module, Buffer)) else _table_for(module, name)
    if table == "attributes":
        super(Module, module).__setattr__(name, value)
    elif table == "buffers" and (value is None or isinstance(value, Tensor)):
        _native.set_buffer(module, name, value)
    else:
        _original(module, name, value)


_native.substitute(Module.__setattr__, _set_attribute, False)
