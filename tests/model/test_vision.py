"""Our wrapper against the libraries' own models and preprocessing."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from palix.data.collation import collate
from palix.errors import PalixError
from palix.model.config import BackboneConfig, BackboneShape, ModelConfig, VisionConfig
from palix.model.vision import create_vit
from palix.records import Example
from palix.training import Blueprint

BACKBONE = BackboneConfig(
    shape=BackboneShape(width=8, heads=1, head_width=8, hidden_width=8, encoder_layers=1, decoder_layers=1)
)
LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
TOWER = {**LAYERS, "image_size": 32, "patch_size": 8}
TEXT = {**LAYERS, "vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
SQUARE = {"height": 32, "width": 32}
DINO, TIMM = "facebook/dinov2-small", "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"


def blueprint_of(name, **options):
    return Blueprint.from_config(
        ModelConfig(vision=VisionConfig(name=str(name), **options), backbone=BACKBONE)
    )


def random_tower(kind, folder):
    """Saves a whole model as its authors would, and gives its vision tower."""
    torch.manual_seed(0)
    if kind == "vit":
        whole = transformers.ViTForImageClassification(transformers.ViTConfig(**TOWER))
        processor = transformers.ViTImageProcessor(size=SQUARE)
    elif kind == "clip":
        whole = transformers.CLIPModel(transformers.CLIPConfig(vision_config=TOWER, text_config=TEXT))
        processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    else:
        whole = transformers.SiglipModel(transformers.SiglipConfig(vision_config=TOWER, text_config=TEXT))
        processor = transformers.SiglipImageProcessor(size=SQUARE)
    with torch.no_grad():
        for weight in whole.parameters():
            weight += 0.1 * torch.randn_like(weight)
    whole.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return whole.vit if kind == "vit" else whole.vision_model


@pytest.fixture(scope="module", params=["vit", "clip", "siglip", DINO, TIMM])
def vit(request, downloaded, tmp_path_factory):
    """Our blueprint, and a function that gives the library's own patch features of a square image."""
    if request.param == TIMM:
        downloaded(TIMM)

        def from_timm(image):
            model = timm.create_model(
                TIMM.removeprefix("timm/"), pretrained=True, img_size=image.width
            ).eval()
            config = timm.data.resolve_model_data_config(model)
            config |= {"input_size": (3, *image.size), "crop_pct": 1.0}
            return model.forward_features(timm.data.create_transform(**config)(image)[None])[:, 1:]

        return blueprint_of(TIMM), from_timm

    if request.param == DINO:
        folder = downloaded(DINO)
        tower = transformers.AutoModel.from_pretrained(folder)
    else:
        folder = tmp_path_factory.mktemp("vit")
        tower = random_tower(request.param, folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)

    def from_transformers(image):
        pixels = processor(image, do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values
        tokens = tower(pixels, interpolate_pos_encoding=True).last_hidden_state
        return tokens if request.param == "siglip" else tokens[:, 1:]

    return blueprint_of(folder), from_transformers


def noise(side):
    return np.random.default_rng(side).integers(0, 256, (side, side, 3), np.uint8)


def features(net, array):
    return net.vision.features(torch.from_numpy(array).permute(2, 0, 1)[None])


@torch.no_grad()
def test_patch_features_are_the_librarys_own_at_any_resolution(vit):
    blueprint, expected = vit
    net, shape = blueprint.build(), blueprint.architecture.vision
    assert shape.resolution in (32, 224)
    for side in (shape.resolution, 3 * shape.patch, 6 * shape.patch):
        wanted = expected(Image.fromarray(noise(side)))
        assert wanted.shape == (1, (side // shape.patch) ** 2, shape.width)
        torch.testing.assert_close(features(net, noise(side)), wanted, atol=2e-4, rtol=1e-4)


@torch.no_grad()
def test_features_survive_a_checkpoint(vit, reloaded):
    blueprint, _ = vit
    image = noise(2 * blueprint.architecture.vision.patch)
    assert features(reloaded(blueprint).build(), image).equal(features(blueprint.build(), image))


def without_gradient(blueprint):
    net = blueprint.build().train()
    features(net, noise(2 * blueprint.architecture.vision.patch)).square().mean().backward()
    return [name for name, weight in net.vision.named_parameters() if weight.grad is None]


def test_every_parameter_gets_a_gradient(vit):
    assert without_gradient(vit[0]) == []


@pytest.mark.parametrize(
    "name",
    [
        "vit_base_patch16_siglip_224",
        "vit_base_patch16_clip_224",
        "vit_small_patch14_reg4_dinov2",
        "vit_base_patch16_xp_224",
        "vit_medium_patch16_gap_240",
        "deit_tiny_distilled_patch16_224",
        "eva02_tiny_patch14_224",
    ],
)
def test_other_timm_families_build_and_train_whole(name):
    options = {"embed_dim": 32, "depth": 1, "num_heads": 2}
    assert without_gradient(blueprint_of(f"timm/{name}", pretrained=False, options=options)) == []


def test_weights_that_would_be_left_random_are_refused(tmp_path):
    random_tower("vit", tmp_path)
    with pytest.raises(PalixError, match=r"lack .*2"):
        blueprint_of(tmp_path, options={"num_hidden_layers": 3}).build()


@torch.no_grad()
def test_pooling_averages_neighbouring_patches(tiny):
    pooled = replace(tiny.architecture, vision=replace(tiny.architecture.vision, pool=2))
    patches = features(tiny.build(), noise(32))
    tokens = features(replace(tiny, architecture=pooled).build(), noise(32))
    torch.testing.assert_close(tokens[0, 1], patches[0, [2, 3, 6, 7]].mean(0))


def test_a_resolution_between_patch_sizes_is_refused_with_the_nearest():
    blueprint = blueprint_of("timm/vit_tiny_patch16_224", pretrained=False, resolution=756)
    with pytest.raises(PalixError, match="Use 752 or 768"):
        blueprint.processor()


def test_a_model_continues_at_twice_its_resolution(tiny, reloaded):
    larger = reloaded(tiny).at_resolution(96)
    example = Example(images=[Image.fromarray(noise(20))], prompt="", targets=["a"])
    batch = collate([larger.processor().encode(example)])
    assert batch.lengths == [12 * 12 + 1]
    assert larger.build()(batch)[0].isfinite()


@pytest.mark.parametrize("name", ["timm/resnet18", "timm/swin_tiny_patch4_window7_224", "timm/no_such_model"])
def test_a_model_that_gives_no_grid_of_patches_is_refused(name):
    with pytest.raises(PalixError, match=r"model\.vision\.name"):
        blueprint_of(name, pretrained=False)


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_stored_options_cannot_choose_the_code_that_runs(key):
    assert create_vit("transformers", "vit", {**TOWER, key: "eager"}).config._attn_implementation == "sdpa"
