import json
import re
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file

import palix
from palix import evaluate, export, exporting, fit
from palix.errors import PalixError
from palix.model.config import BackboneConfig, ModelConfig, VisionConfig
from palix.training.checkpoint import Checkpoint
from palix.training.hub import is_hub_id
from tests.export.squares import COLOURS, QUESTION, square
from tests.training.launching import Job
from tests.training.probes import seen
from tests.training.runs import probe, start

FORMAT_1 = Path(__file__).parent / "format_1"


def files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def edited(source, target, change):
    manifest = json.loads((shutil.copytree(source, target) / "palix.json").read_bytes())
    change(manifest)
    (target / "palix.json").write_text(json.dumps(manifest))
    return target


def test_a_moved_export_gives_the_deleted_runs_answers_offline(
    shop, data_dir, tmp_path, empty_hub, predicted
):
    run = shutil.copytree(shop / "run", tmp_path / "run")
    images, videos = data_dir / "odd_images", data_dir / "odd_videos"
    asks = [(images, videos), (images, "--detect")]
    expected = [predicted(run, *ask) for ask in asks]
    assert len(expected[0]) == 49
    assert len({line["prediction"] for line in expected[0]}) > 1
    assert any(line["boxes"] for line in expected[1])

    export.main([str(run), str(tmp_path / "export")])
    shutil.rmtree(run)
    moved = (tmp_path / "export").rename(tmp_path / "moved")
    assert [predicted(moved, *ask) for ask in asks] == expected
    assert not empty_hub.exists()


def test_every_weight_is_stored_once_and_exactly(shop):
    run, exported = palix.load(shop / "run").predictor.net, palix.load(shop / "export").predictor.net
    torch.testing.assert_close(exported.state_dict(), run.state_dict(), atol=0, rtol=0)
    stored = [
        tensor for file in (shop / "export").rglob("*.safetensors") for tensor in load_file(file).values()
    ]
    assert sum(map(torch.numel, stored)) == sum(map(torch.numel, run.state_dict().values()))
    assert {Path(name).suffix for name in files(shop / "export")} == {".json", ".md", ".safetensors"}


def test_an_export_of_an_export_or_from_python_is_the_same(shop, model, tmp_path):
    export.main([str(shop / "export"), str(tmp_path / "again")])
    assert files(tmp_path / "again") == files(model.export(tmp_path / "python")) == files(shop / "export")


def test_the_card_is_true(shop, model, tmp_path, monkeypatch):
    card = (shop / "export/README.md").read_text("utf-8")
    assert yaml.safe_load(card.split("---")[1])["library_name"] == "palix"
    assert f"| Parameters | {sum(weight.numel() for weight in model.predictor.net.parameters()):,}," in card
    assert "24 px square (bicubic), 9 tokens" in card
    assert "| `answer/exact_match` | 100.00 |" in card
    assert '    labels: ["blue", "green", "red"]' in card
    monkeypatch.chdir(tmp_path)
    square("red").save("photo.jpg")
    code = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    assert code.count("model.") == 5
    exec(code, {"MODEL": shop / "export"})


def local_vit(library, folder):
    if library == "transformers":
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
        transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=8, **sizes)).save_pretrained(
            folder
        )
        transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
        return VisionConfig(name=str(folder))
    import timm

    sizes = {"img_size": 16, "patch_size": 8, "embed_dim": 8, "depth": 1, "num_heads": 2}
    vit = timm.create_model("vit_tiny_patch16_224", num_classes=0, **sizes)
    timm.models._hub.save_for_hf(vit, folder, model_args=sizes, safe_serialization=True)
    if library == "timm folder":
        return VisionConfig(name=f"timm/local-dir:{folder}")
    weights = {"pretrained_cfg_overlay": {"file": str(folder / "model.safetensors"), "custom_load": False}}
    return VisionConfig(name="timm/vit_tiny_patch16_224", options=sizes | weights)


@pytest.mark.parametrize("library", ["transformers", "timm folder", "timm file"])
def test_weights_from_local_folders_leave_no_path_behind(library, shop, tmp_path, empty_hub):
    secret = tmp_path / "secret_place"
    backbone = BackboneConfig(name=str(shutil.copytree(shop / "export/backbone", secret / "t5")))
    config = ModelConfig(vision=local_vit(library, secret / "vit"), backbone=backbone)
    before = palix.load(palix.trainable(config))
    folder = before.export(tmp_path / "export")
    palix.trainable(config, init_from=folder)
    shutil.rmtree(secret)
    assert not [name for name, content in files(folder).items() if b"secret_place" in content]
    scores = [each.classify(square("red"), COLOURS).scores for each in (before, palix.load(folder))]
    assert scores[0] == scores[1]


def test_nothing_of_the_run_or_its_data_is_named(shop):
    for name, content in files(shop / "export").items():
        assert not re.search(rb"private_shop|squares\.|red\.png|site-packages", content), name


def test_an_export_replaces_nothing_and_appears_whole(shop, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    for taken in (tmp_path, tmp_path / "notes.txt", shop / "run"):
        with pytest.raises(PalixError, match="replaces nothing"):
            export.main([str(shop / "run"), str(taken)])

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(PalixError, match=r"Cannot write .*new: No space"):
        patch.setattr(exporting, "model_card", full_disk)
        export.main([str(shop / "run"), str(tmp_path / "new")])
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    (tmp_path / "empty").mkdir()
    export.main([str(shop / "run"), str(tmp_path / "empty")])
    assert Checkpoint(tmp_path / "empty").is_export


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format=2), "has format 2, and this palix reads 1"),
        (lambda manifest: manifest.pop("architecture"), "damaged: palix.json: it lacks 'architecture'"),
        (lambda manifest: manifest["files"].append("gone.safetensors"), "damaged: gone.safetensors"),
        (lambda manifest: manifest["files"].pop(0), "damaged: it lacks backbone"),
        # In a recipe, this would be called.
        (lambda manifest: manifest["uses"]["caption"].update(prompt={"_target_": "builtins.str"}), "damaged"),
    ],
)
def test_a_damaged_export_is_refused(change, message, shop, tmp_path):
    with pytest.raises(PalixError, match=message):
        palix.load(edited(shop / "export", tmp_path / "export", change))


def test_a_hub_id_serves_wherever_a_model_is_asked_for(shop, empty_hub, tmp_path, monkeypatch, predicted):
    repository, commit = empty_hub / "models--someone--squares", "a" * 40
    shutil.copytree(shop / "export", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    for branch in ("main", "v1"):
        (repository / "refs" / branch).write_text(commit)
    monkeypatch.chdir(tmp_path)

    assert palix.load("hf://someone/squares@v1").caption(square("red")) == "a red square"
    assert predicted("someone/squares", shop / "blue.png")[0]["prediction"] == "a blue square"
    evaluate.main(["someone/squares", str(shop / "squares.yaml")])
    scores = json.loads(Path("runs/evaluations/squares/scores.json").read_bytes())
    assert scores["tasks"]["answer"]["scores"]["exact_match"] == 100
    export.main(["someone/squares", "copy"])
    assert files(Path("copy")) == files(shop / "export")
    with pytest.raises(PalixError, match="someone/other does not exist here, and no palix model"):
        palix.load("someone/other")


def test_a_slip_in_a_local_path_is_not_taken_for_a_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    assert not any(
        map(is_hub_id, ["runs/shop", "models/shpo", "./a/b", "/a/b", "a/b/c", "shop", Path("a/b")])
    )
    assert all(map(is_hub_id, ["someone/shop", "hf://models/shop", "someone/shop@refs/pr/1"]))


def test_init_from_takes_an_export(shop, tmp_path):
    still = ["optimizer.lr=0", "trainer.max_steps=1", "data.eval=null", "seed=5"]
    fit.main([str(shop / "squares.yaml"), f"run_dir={tmp_path}", f"init_from={shop}/export", *still])
    assert palix.load(tmp_path).answer(square("green"), QUESTION) == "green"


def test_an_export_of_hub_models_trains_on_with_no_network(shop, tmp_path, empty_hub):
    bases = {"vision": "someone/vit", "backbone": "someone/t5"}
    folder = edited(shop / "export", tmp_path / "export", lambda manifest: manifest.update(bases=bases))
    config = ModelConfig(vision=VisionConfig(name="someone/vit"), backbone=BackboneConfig(name="someone/t5"))
    model = palix.load(palix.trainable(config, init_from=folder))
    assert model.caption(square("red")) == "a red square"
    assert "- someone/t5\n" in (model.export(tmp_path / "next") / "README.md").read_text("utf-8")
    with pytest.raises(PalixError, match=r"differs from this recipe in model\.image_codes"):
        palix.trainable(replace(config, image_codes=4), init_from=folder)


def scores_of(folder, batch):
    return palix.load(folder, device="cpu").predictor.net.score(batch)


def test_lora_trained_on_two_ranks_is_exported_and_loads_in_a_new_process(tmp_path):
    start(
        tmp_path / "run", "lora.rank=3", "lora.alpha=6", "optimizer.lr=2e-2", probe("Scores"), on="fsdp"
    ).results()
    batch, live = seen(tmp_path / "run", "scores")
    export.main([str(tmp_path / "run"), str(tmp_path / "export")])
    shutil.rmtree(tmp_path / "run")
    assert not [name for name in Checkpoint(tmp_path / "export").names if "lora" in name]
    [loaded] = Job(partial(scores_of, tmp_path / "export", batch)).results()
    torch.testing.assert_close(loaded, live, atol=1e-4, rtol=1e-5)


def test_an_export_of_format_1_still_answers(empty_hub):
    """The values are those of the run that the folder was exported from."""
    model = palix.load(FORMAT_1, precision="32-true")
    assert model.caption([square(colour) for colour in COLOURS]) == [
        f"a {colour} square" for colour in COLOURS
    ]
    scores = model.classify(square("red"), ["blue", "green"]).scores
    assert scores == pytest.approx({"green": 0.50973, "blue": 0.49027}, abs=1e-4)
