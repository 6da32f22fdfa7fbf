"""Builds modules without their weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

LARGE = 2**20


class _LargeTensorsOnMeta(TorchFunctionMode):
    """Even untouched, the weights of a huge model can leave the heap too large for the process to fork."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            function is torch.empty
            and (on_meta := function(*args, **kwargs | {"device": "meta"})).numel() > LARGE
        ):
            return on_meta
        return function(*args, **kwargs)


@contextmanager
def empty_parameters() -> Iterator[None]:
    """Modules built here get parameters on the meta device, but real buffers, which checkpoints may lack."""

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter | None) -> Any:
        return None if parameter is None else nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with _LargeTensorsOnMeta(), nn.modules.module.register_module_parameter_registration_hook(to_meta):
        yield
