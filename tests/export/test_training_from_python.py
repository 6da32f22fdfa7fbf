import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import torch

import palix
from palix.data.demo import Scenes
from palix.data.mixture import Mixture
from palix.datamodules import VQA
from palix.errors import PalixError
from tests.export.squares import square

PAGE = Path(__file__).parents[2] / "docs/models.md"


def test_the_manuals_page_runs_from_top_to_bottom(shop, tmp_path, monkeypatch, empty_hub):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shop / "run", "runs/shop")
    Path("photos").mkdir()
    square("red").save("photo.jpg"), square("blue").save("photos/blue.png")
    Path("photos.csv").write_text("image,caption\nphoto.jpg,a red square\n")
    scope = {}
    for kind, code in re.findall(r"```(bash|python)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        if kind == "python":
            exec(code, scope)
        for _, command, *arguments in map(shlex.split, code.splitlines() if kind == "bash" else ()):
            import_module(f"palix.{command}").main(arguments)

    assert (scope["caption"], scope["label"], len(scope["captions"])) == ("a red square", "red", 1)
    assert Path("drawn/photo.jpg").exists()
    assert len(Path("predictions/questions.jsonl").read_text().splitlines()) == 64
    assert list(palix.load("photos-model").predictor.blueprint.uses) == ["caption", "answer"]


def test_a_loaded_module_is_a_copy_at_the_resolution_reached(plain_trainer):
    module = palix.trainable("tiny")
    data = Mixture(train={"vqa": VQA(Scenes(size=8))}, global_batch_size=2, resolutions=[16, 32])
    plain_trainer(max_steps=2).fit(module, data)
    model = palix.load(module, device="cpu")
    assert model.predictor.blueprint.processor().resolution == 32
    torch.testing.assert_close(model.predictor.net.state_dict(), module.net.state_dict(), atol=0, rtol=0)

    plain_trainer(max_steps=2).fit(module, data)
    assert not model.predictor.net.projector.features.weight.equal(module.net.projector.features.weight)


def test_trainable_needs_a_model():
    with pytest.raises(PalixError, match="Name a preset"):
        palix.trainable()
