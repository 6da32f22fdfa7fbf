"""The vision encoder: timm's or transformers' own ViT, giving a square grid of patch features."""

import inspect
import json
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from palix.errors import PalixError
from palix.model.config import VisionConfig, VisionShape
from palix.model.empty import empty_parameters
from palix.model.layers import Linear, compute_dtype
from palix.model.ragged import sent
from palix.model.scores import OurAttention
from palix.records import Images

TIMM = "timm/"


class VisionEncoder(nn.Module):
    """The position table keeps the ViT's own grid, and is interpolated to whatever size comes in."""

    def __init__(self, shape: VisionShape) -> None:
        super().__init__()
        self.shape = shape
        self.vit: Any = create_vit(shape.library, shape.architecture, shape.options)
        for module in self.vit.modules():
            if type(module) is nn.Linear:
                module.__class__ = Linear
        accepted = inspect.signature(self.vit.forward).parameters
        self.arguments = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in accepted else {}

    @property
    def frozen(self) -> bool:
        return not any(parameter.requires_grad for parameter in self.parameters())

    @property
    def blocks(self) -> list[nn.Module]:
        lists = [child for child in self.vit.modules() if isinstance(child, nn.ModuleList | nn.Sequential)]
        return list(max(lists, key=lambda child: sum(weight.numel() for weight in child.parameters())))

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def forward(self, images: Images) -> Tensor:
        """(images, tokens, width) features, computed for those that did not come from the cache."""
        stride = self.shape.patch * self.shape.pool
        if len(images.pixels):
            fresh = self.features(images.pixels)
            if images.remember:
                images.remember(fresh)
        else:
            tokens = (images.pixels.shape[-1] // stride) ** 2
            fresh = torch.zeros(0, tokens, self.shape.width, device=images.pixels.device)
            if not self.frozen or torch.distributed.is_initialized():
                # Every rank must run the ViT and get gradients for it, or the others wait for ever.
                fresh = fresh + 0 * self.features(images.pixels.new_zeros(1, 3, stride, stride))
        if images.features is None:
            return fresh
        if not len(fresh) and not fresh.requires_grad:
            return images.features
        places = sent(np.argsort(images.cached, kind="stable").argsort(), fresh.device)
        return torch.cat([fresh.to(images.features.dtype), images.features])[places]

    def features(self, pixels: Tensor) -> Tensor:
        mean, std = 255 * sent([self.shape.mean, self.shape.std], pixels.device)[..., None, None]
        pixels = (pixels - mean).div_(std)
        # Activations that the backward pass computes again would come from outside the context.
        learning = torch.is_grad_enabled() and not self.frozen
        with OurAttention() if pixels.is_cpu and not learning else nullcontext():
            if self.shape.library == "timm":
                tokens = self.vit.forward_features(pixels)
            else:
                tokens = self.vit(pixel_values=pixels, **self.arguments).last_hidden_state

        side = pixels.shape[-1] // self.shape.patch
        if tokens.ndim != 3 or tokens.shape[1] < side * side:
            raise PalixError(f"model.vision.name: {self.shape.architecture} gives no token for each patch.")
        patches = tokens[:, -side * side :]  # Class and register tokens come first.
        if self.shape.pool > 1:
            grid = patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)
            patches = F.avg_pool2d(grid, self.shape.pool).flatten(2).mT
        return patches.to(compute_dtype(patches)).contiguous()


def create_vit(
    library: str, architecture: str, options: dict[str, Any], weights: str | None = None
) -> nn.Module:
    """A ViT with no pooling or classifier: a parameter with no gradient stalls distributed training."""
    if library == "transformers":
        return _create_transformers(architecture, options, weights)
    import timm

    options = {"num_classes": 0, "dynamic_img_size": True, **options}
    vit = timm.create_model(architecture, pretrained=weights is not None, **options)
    _replace(vit, attn_pool=None, fc_norm=None)
    return vit


def _create_transformers(architecture: str, options: dict[str, Any], weights: str | None) -> nn.Module:
    from transformers import AutoConfig, AutoModel, logging

    # An "implementation" can name code on the Hub, and these options may come from a stranger's checkpoint.
    options = {key: value for key, value in options.items() if "implementation" not in key}
    config, missing = AutoConfig.for_model(architecture, **options), set()
    if weights:
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # It would list every weight of the text tower and head as unexpected.
        try:
            vit, report = AutoModel.from_pretrained(
                weights, config=config, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
            )
        finally:
            logging.set_verbosity(verbosity)
        missing = set(report["missing_keys"])
    else:
        vit = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
    _replace(vit, pooler=None, head=None, mask_token=None, use_head=False)
    if "clip" in architecture:  # It normalises only the pooled token.
        _replace(vit, post_layernorm=nn.Identity())
    if lacking := missing.intersection(vit.state_dict()):
        raise PalixError(f"model.vision.name: the weights of {weights!r} lack {min(lacking)}.")
    return vit


def _replace(vit: nn.Module, **parts: object) -> None:
    """Sets these attributes in every submodule that has them."""
    for module in list(vit.modules()):
        for name, part in parts.items():
            if hasattr(module, name):
                setattr(module, name, part)


def describe_vit(config: VisionConfig) -> VisionShape:
    """Looks up a ViT's shapes and preprocessing, without its weights."""
    describe = _describe_timm if config.name.startswith(TIMM) else _describe_transformers
    try:
        found = describe(config)
    except (OSError, RuntimeError, TypeError, ValueError, AttributeError) as error:
        raise PalixError(
            f"model.vision.name: cannot build a ViT from {config.name!r}. Give timm/NAME, or the id or "
            f"folder of a transformers model. ({str(error).splitlines()[0]})"
        ) from error
    found["resolution"] = config.resolution or found["resolution"]
    return VisionShape(**found, pool=config.pool or 1)


def _describe_timm(config: VisionConfig) -> dict[str, Any]:
    architecture = config.name.removeprefix(TIMM)
    with empty_parameters():
        vit: Any = create_vit("timm", architecture, config.options)
    if not hasattr(vit, "num_prefix_tokens"):
        raise TypeError("It does not give one token for each patch.")
    return {
        "library": "timm",
        "architecture": architecture,
        "options": config.options,
        "patch": vit.patch_embed.patch_size[0],
        "width": vit.num_features,
        "mean": tuple(vit.pretrained_cfg["mean"]),
        "std": tuple(vit.pretrained_cfg["std"]),
        "resolution": vit.patch_embed.img_size[0],
    }


def _describe_transformers(config: VisionConfig) -> dict[str, Any]:
    from transformers import AutoConfig, AutoImageProcessor

    whole = AutoConfig.from_pretrained(config.name, trust_remote_code=False)
    vit = getattr(whole, "vision_config", whole)
    vit.update(config.options)
    processor = AutoImageProcessor.from_pretrained(config.name, trust_remote_code=False)
    size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    options = json.loads(vit.to_json_string())
    return {
        "library": "transformers",
        "architecture": options.pop("model_type"),
        "options": {key: value for key, value in options.items() if key not in ("id2label", "label2id")},
        "patch": vit.patch_size,
        "width": vit.hidden_size,
        "mean": tuple(processor.image_mean),
        "std": tuple(processor.image_std),
        "resolution": size.get("height") or size.get("shortest_edge"),
    }
