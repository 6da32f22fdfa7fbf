"""FSDP2, applied from outside the model. A sharded tensor is cut by rows."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method
from torch.distributed.tensor import DTensor
from torch.utils.checkpoint import checkpoint

from palix.errors import PalixError
from palix.model.backbone import Block
from palix.model.vision import VisionEncoder
from palix.training.ranks import rank

ALL_ROWS = slice(0, None)


def blocks(net: nn.Module) -> list[nn.Module]:
    vision = [
        block for module in net.modules() if isinstance(module, VisionEncoder) for block in module.blocks
    ]
    return vision + [module for module in net.modules() if isinstance(module, Block)]


def recompute_activations(net: nn.Module) -> None:
    for block in blocks(net):
        block.forward = partial(_recomputed, block.forward)


def _recomputed(forward: Callable, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(forward, *args, use_reentrant=False, **kwargs)


def shard(net: nn.Module, device: torch.device, shard_size: int, dtype: torch.dtype) -> None:
    """Spreads each block over `shard_size` ranks. Further ranks hold copies: a hybrid mesh."""
    replicas = count_replicas(dist.get_world_size(), shard_size)
    if replicas == 1:
        mesh = init_device_mesh(device.type, (shard_size,), mesh_dim_names=("shard",))
    else:
        mesh = init_device_mesh(device.type, (replicas, shard_size), mesh_dim_names=("replica", "shard"))
    precision = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    # Norms get float32 inputs and bfloat16 weights, which is right, but which the CPU remarks upon.
    warnings.filterwarnings("ignore", "Mismatch dtype between input and weight")
    for module in (*blocks(net), net):
        fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
    for method in ("generate", "score"):
        if hasattr(net, method):
            register_fsdp_forward_method(net, method)


def count_replicas(processes: int, shard_size: int) -> int:
    if shard_size < 1 or processes % shard_size:
        raise PalixError(f"shard_size={shard_size} does not divide the {processes} processes.")
    return processes // shard_size


def local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def my_rows(tensor: Tensor) -> slice:
    """Where this rank's rows lie in the whole tensor."""
    if not isinstance(tensor, DTensor):
        return ALL_ROWS
    mesh = tensor.device_mesh
    share = math.ceil(len(tensor) / mesh.shape[-1])
    start = mesh.get_local_rank("shard") * share
    return slice(min(start, len(tensor)), min(start + share, len(tensor)))


def is_first_copy(tensor: Tensor) -> bool:
    """Whether no lower rank holds the same rows."""
    return rank() < (tensor.device_mesh.shape[-1] if isinstance(tensor, DTensor) else 1)


def summed(value: Tensor, *, over: Tensor) -> Tensor:
    """Adds up `value`, in place, across the ranks that share out the rows of `over`."""
    if isinstance(over, DTensor):
        dist.all_reduce(value, group=over.device_mesh.get_group("shard"))
    return value


def joined(rows: Tensor, *, over: Tensor) -> Tensor:
    """From a value for each of this rank's rows of `over`, one for each of all its rows."""
    everyones = rows.new_zeros(len(over), *rows.shape[1:])
    everyones[my_rows(over)] = rows
    return summed(everyones, over=over)
