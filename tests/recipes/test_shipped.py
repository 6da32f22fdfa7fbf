from dataclasses import replace

import pytest
import torch

from palix import recipe
from palix.errors import PalixError
from palix.experiment import Experiment
from palix.training import Blueprint

WHOLE = sorted(
    str(path.relative_to(recipe.SHIPPED))
    for path in recipe.SHIPPED.rglob("*.yaml")
    if path.parent.name not in ("models", "demo", "benchmarks") and path.stem not in ("defaults", "base")
)
ON_THE_DEMO_CORPUS = [name for name in WHOLE if "data_dir" not in recipe.compose(name)]
NO_DOWNLOAD = "model.backbone.tokenizer=null"


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize("name", WHOLE)
def test_every_recipe_builds(name):
    experiment = Experiment.of(recipe.load(name, ["data_dir=nowhere"]))
    assert experiment.mixture.train or experiment.mixture.eval


@pytest.mark.parametrize("name", ON_THE_DEMO_CORPUS)
def test_demo_recipes_give_batches_that_the_tiny_model_takes(name):
    experiment = Experiment.of(recipe.load(name, ["model=tiny"]))
    blueprint, mixture = experiment.blueprint(), experiment.mixture
    mixture.prepare(blueprint.processor(), experiment.steps)
    mixture.try_tasks()
    net = experiment.module(blueprint).empty_net()
    blueprint.fill(net, torch.device("cpu"))
    total, _ = net(mixture.training_steps()[0].batches[0])
    assert 0 < total < float("inf")


@pytest.mark.parametrize("name", [name for name in WHOLE if name.startswith("paper/")])
def test_the_papers_recipes_build_on_the_meta_device(name):
    experiment = Experiment.of(recipe.load(name, ["data_dir=nowhere", NO_DOWNLOAD]))
    blueprint = Blueprint.from_config(experiment.model)
    net = experiment.module(
        replace(blueprint, classes=["cat"]) if experiment.trains == "vision" else blueprint
    ).empty_net()
    assert all(parameter.is_meta for parameter in net.parameters())
    assert parameters(net.vision) == pytest.approx(21_743e6, rel=0.001)
    assert net.vision.frozen == (experiment.trains == "model")
    if experiment.trains == "model":
        assert parameters(net.backbone) == pytest.approx(32.25e9, rel=0.005)
    for resolution in experiment.mixture.resolutions or [blueprint.architecture.vision.resolution]:
        assert blueprint.at_resolution(resolution).processor().tokens_per_image in (256, 1024, 2304, 2916)


@pytest.mark.parametrize(("preset", "size"), [("small", 99e6), ("base", 335e6), ("3b", 3.3e9), ("ul2", 20e9)])
def test_pretrained_presets_have_the_size_that_they_state(preset, size):
    experiment = Experiment.of(recipe.load("stage1.yaml", [f"model={preset}"]))
    try:
        blueprint = experiment.blueprint()
    except PalixError as error:
        pytest.skip(f"needs the Hub: {error}")
    assert parameters(blueprint.empty()) == pytest.approx(size, rel=0.02)
