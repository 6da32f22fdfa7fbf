"""FSDP2, applied from outside the model. A sharded tensor is cut by rows."""

from collections.abc import Callable
from functools import partial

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


def blocks(net: nn.Module) -> list[nn.Module]:
    vision = [
        block for module in net.modules() if isinstance(module, VisionEncoder) for block in module.blocks
    ]
    return vision + [module for module in net.modules() if isinstance(module, Block)]


def recompute_activations(net: nn.Module) -> None:
    for block in blocks(net):
        block.forward = partial(_recomputed, block.forward)


def _recomputed(forward: Callable, *args: object, **kwargs: object) -> object:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(forward, *args, use_reentrant=False, **kwargs)


def shard(net: nn.Module, device: torch.device, shard_size: int, dtype: torch.dtype) -> None:
    """Spreads each block over `shard_size` ranks. Further ranks hold copies: a hybrid mesh."""
    replicas, left_over = divmod(dist.get_world_size(), shard_size)
    if left_over or not replicas:
        raise PalixError(f"shard_size={shard_size} does not divide the {dist.get_world_size()} processes.")
    if replicas == 1:
        mesh = init_device_mesh(device.type, (shard_size,), mesh_dim_names=("shard",))
    else:
        mesh = init_device_mesh(device.type, (replicas, shard_size), mesh_dim_names=("replica", "shard"))
    precision = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    for module in (*blocks(net), net):
        fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
    for method in ("generate", "score"):
        if hasattr(net, method):
            register_fsdp_forward_method(net, method)


def local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def first_row(tensor: Tensor) -> int:
    """Where this rank's rows start in the whole tensor."""
    if not isinstance(tensor, DTensor):
        return 0
    mesh = tensor.device_mesh
    return min(len(tensor), mesh.get_local_rank("shard") * -(-len(tensor) // mesh.shape[-1]))


def is_first_copy(tensor: Tensor) -> bool:
    """Whether no lower rank holds the same rows."""
    return rank() < (tensor.device_mesh.shape[-1] if isinstance(tensor, DTensor) else 1)


@torch.no_grad()
def assign(tensor: Tensor, value: Tensor) -> None:
    """Copies this rank's rows of a whole value."""
    mine = local(tensor)
    mine.copy_(value[first_row(tensor) :][: len(mine)] if tensor.ndim else value)
