"""A block's small layers. Each equals torch's own, and differs only in what it costs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

ONEDNN_BFLOAT16 = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()

FEW_ROWS = 8
"""For these, one call into torch costs less than our several."""


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """The type that a matrix product with this tensor would run in."""
    device = "cpu" if tensor.is_cpu else tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


def suits_onednn(tensor: Tensor) -> bool:
    return ONEDNN_BFLOAT16 and tensor.is_cpu and tensor.dtype == torch.bfloat16


class Product:
    """Multiplies by a fixed matrix, which a CPU holds in the blocked layout that its kernels read."""

    def __init__(self, matrix: Tensor, bias: Tensor | None = None) -> None:
        dtype = compute_dtype(matrix)
        self.matrix, self.bias = matrix.detach().to(dtype), None if bias is None else bias.detach().to(dtype)
        if suits_onednn(self.matrix):
            self.matrix = torch.ops.mkldnn._reorder_linear_weight(self.matrix)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.matrix.dtype)
        if self.matrix.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise(x, self.matrix, self.bias, "none", [], "")
        return F.linear(x, self.matrix, self.bias)


class _Kept(NamedTuple):
    product: Product
    stamp: list[Any]
    trainable: bool


_kept: WeakKeyDictionary[nn.Module, _Kept] = WeakKeyDictionary()


def kept_product(owner: nn.Module, weights: Sequence[Tensor], make: Callable[[], Product]) -> Product:
    """Made once for as long as these weights stay as they are. Autocast would round them at every call."""
    stamp: list[Any] = [(weight.data_ptr(), weight.is_inference() or weight._version) for weight in weights]
    stamp.append(compute_dtype(weights[0]))
    if (kept := _kept.get(owner)) is None or kept.stamp != stamp:
        kept = _kept[owner] = _Kept(make(), stamp, any(weight.requires_grad for weight in weights))
    return kept.product


def forget_products(*_: Any) -> None:
    """Of weights that train. A fused optimizer changes them without a trace, and training needs the room."""
    for owner in [owner for owner, kept in _kept.items() if kept.trainable]:
        del _kept[owner]


register_optimizer_step_post_hook(forget_products)


def needs_rounding(weight: Tensor) -> bool:
    """Not so under FSDP, whose gathered weights have the right type already, and must not be kept."""
    return weight.dtype != compute_dtype(weight)


class KeepsProduct(nn.Module):
    def train(self, mode: bool = True) -> Self:
        """An edit through `.data` leaves no trace either, so `eval()` starts afresh."""
        _kept.pop(self, None)
        return super().train(mode)


class Linear(KeepsProduct, nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        weights = [weight] if bias is None else [weight, bias]
        learning = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *weights))
        if learning or torch.compiler.is_compiling() or not needs_rounding(weight):
            return F.linear(x, weight, bias)
        return kept_product(self, weights, lambda: Product(*weights))(x)


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        """In the type of the product that follows."""
        if x.is_cpu and not torch.compiler.is_compiling() and len(x) > FEW_ROWS:
            return _RMSNorm.apply(x, self.weight.float(), self.eps, compute_dtype(x))
        return F.rms_norm(x, self.normalized_shape, self.weight.float(), self.eps).to(compute_dtype(x))


class _RMSNorm(torch.autograd.Function):
    """The CPU has no kernel for it, and autograd's composition passes over the rows a dozen times."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
        scale = torch.linalg.vector_norm(x, dim=1, keepdim=True).square_().div_(len(weight))
        scale.add_(epsilon).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight).to(dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, weight, scale = ctx.saved_tensors
        gradient = gradient.float()
        # A layer norm's gradient, for a mean of zero, with the part that comes from centring put back.
        for_x, for_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, x, weight.shape, torch.zeros_like(scale), scale, weight, None, (True, True, False)
        )
        with torch.autocast("cpu", enabled=False):
            return for_x.add_((gradient @ weight)[:, None] * scale / len(weight)), for_weight, None, None


def tanh_gelu(x: Tensor) -> Tensor:
    """A CPU computes the GELU that this approximates five times as fast. The two are within 0.0005,
    which is less than bfloat16 rounds away."""
    return F.gelu(x.contiguous()) if suits_onednn(x) else F.gelu(x, approximate="tanh")


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_new": tanh_gelu,
    "silu": F.silu,
}
