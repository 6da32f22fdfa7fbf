import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from palix import recipe
from palix.errors import PalixError
from palix.experiment import Experiment
from palix.records import Decoding


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def test_shipped_recipes_are_found_from_any_folder():
    assert recipe.load("recipes/stage1.yaml") == recipe.load("stage1.yaml") == recipe.load("stage1")


def test_extends_looks_beside_the_file_before_the_shipped_recipes(tmp_path):
    write(tmp_path / "mine/stage1.yaml", "extends: stage1.yaml\nseed: 5")
    values = recipe.load(write(tmp_path / "mine/child.yaml", "extends: stage1.yaml\ntrainer: {max_steps: 7}"))
    assert (values["seed"], values["trainer"]["max_steps"], len(values["data"]["train"])) == (5, 7, 13)


def test_null_drops_an_inherited_task(tmp_path):
    text = (
        "extends: finetune/caption.yaml\ndata:\n  train:\n    demo: null\n    mine: {extends: demo/vqa.yaml}"
    )
    assert list(Experiment.of(recipe.load(write(tmp_path / "r.yaml", text))).mixture.train) == ["mine"]
    assert (
        "split_ocr"
        not in Experiment.of(recipe.load("stage1.yaml", ["data.train.split_ocr=null"])).mixture.train
    )


def test_a_models_name_replaces_the_whole_model_whatever_the_order():
    model = recipe.load("stage1.yaml", ["model.vision.resolution=448", "model=small"])["model"]
    assert model["vision"] == {"name": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", "resolution": 448}
    assert model["backbone"] == {"name": "google/flan-t5-small"}


def test_another_class_does_not_inherit_the_arguments_of_the_last():
    source = "{_target_: palix.data.sources.Csv, path: a.csv}"
    values = recipe.load("finetune/caption.yaml", [f"data.eval.demo.source={source}"])
    assert values["data"]["eval"]["demo"]["source"] == {"_target_": "palix.data.sources.Csv", "path": "a.csv"}


@pytest.mark.parametrize("text", ["no", "on", "007", "1:30", "2020-01-01", "NA"])
def test_text_that_ordinary_yaml_would_convert_stays_text(tmp_path, text):
    path = write(
        tmp_path / "r.yaml", f"extends: finetune/vqa.yaml\ndata:\n  train:\n    demo:\n      lang: {text}"
    )
    mixture = Experiment.of(recipe.load(path, [f"data.eval.demo.lang={text}"])).mixture
    assert mixture.train["demo"].lang == mixture.eval["demo"].lang == text


@pytest.mark.parametrize("prompt", ["Q: {question}", "{question}", "What is #1 {question}", "a=b, c", "- x"])
def test_a_prompt_on_the_command_line_needs_no_yaml_quoting(prompt):
    values = recipe.load("finetune/vqa.yaml", [f"data.train.demo.prompt={prompt}"])
    assert values["data"]["train"]["demo"]["prompt"] == prompt


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text("ab01e.:#-{}$\\ '\"\n中", max_size=8) | st.sampled_from(["no", "null", "1e4", "true", "<<"]))
def test_a_saved_recipe_reads_back_the_same(text):
    composed = {"prompt": text, "lr": 1e-5, "copy": "${lr}"}
    try:
        resolved = recipe.resolve(composed)
    except PalixError:
        return
    assert recipe.resolve(recipe.parse(recipe.dump(composed))) == resolved


def test_a_saved_recipe_names_environment_variables_but_does_not_hold_them(monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    composed = {"key": "${oc.env:TOKEN}", "url": "https://${key}@host"}
    assert "secret" not in recipe.dump(composed)
    assert recipe.resolve(recipe.parse(recipe.dump(composed))) == {
        "key": "secret",
        "url": "https://secret@host",
    }


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_step=5", "Did you mean trainer.max_steps"),
        ("optimizer.lr=fast", "optimizer.lr is 'fast'"),
        ("optimizer.name=sgd", "'adamw' or 'adafactor'"),
        ("optimizer=adamw", "optimizer should hold keys and values"),
        ("parts.vison.frozen=false", "Did you mean parts.vision"),
        ("data.train.vqa.colums.image=photo", "Did you mean data.train.vqa.columns"),
        ("data.train.vqa.shots.count=33", "data.train.vqa.shots: count is from 0 to 32"),
        ("data.train.vqa._target_=palix.datamodules.Nothing", "cannot import palix.datamodules.Nothing"),
        ("data.train.ocr=null", "no such task to drop"),
        ("data.train.new.weight=1", "data.train.new needs a _target_"),
        ("data.batch_size=4", "Did you mean data.(global|eval)_batch_size"),
        ("data.global_batch_size=0", "global_batch_size is 1 or more"),
        ("model=huge", "models/small.yaml"),
        ("model.vision.resolutoin=96", "Did you mean model.vision.resolution"),
        ("trainer.max_time=10m", "days:hours:minutes:seconds"),
        ("trainer.max_epochs=3", "trainer.max_steps or trainer.max_time"),
        ("trainer.check_val_every_n_epoch=2", "Use trainer.val_check_interval"),
        ("trainer.val_check_interval=0", "trainer.val_check_interval is 0"),
        ("data.train=[{extends: demo/vqa.yaml}]", "holds tasks by name"),
        ("data.train.vqa.batch_size=4", "Use data.global_batch_size"),
        ("data.workers=-1", "0 or more"),
        ("sead=1", "Did you mean seed"),
        ("seed", "not an override"),
        ("run_dir=${nowhere}", "run_dir"),
    ],
)
def test_a_mistake_names_its_key(override, message):
    with pytest.raises(PalixError, match=message):
        Experiment.of(recipe.load("stage1.yaml", [override])).mixture  # noqa: B018


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "'seed' is there twice.*line 2"),
        ("seed: [1", "not valid YAML"),
        ("- a list", "not a recipe"),
        ("extends: finetune/vqa.yaml\ndata: {train: {Demo: null}}", "no such task to drop"),
        ("extends: r.yaml", "extends itself"),
        ("extends: finetune/flickr8k.yaml", "needs data_dir"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("a: &a [*a]", "nested"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "too many values",
        ),
    ],
)
def test_a_broken_file_is_refused_with_the_reason(tmp_path, text, message):
    with pytest.raises(PalixError, match=message):
        recipe.load(write(tmp_path / "r.yaml", text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "r.yaml").write_bytes("extends: stage1.yaml\r\nrun_dir: läufe\\a\r\n".encode(encoding))
    assert recipe.load("r.yaml") == recipe.load("stage1.yaml", ["run_dir=läufe\\a"])


def test_changing_one_setting_keeps_the_rest_of_a_tasks_own():
    tasks = Experiment.of(recipe.load("stage1.yaml", ["data.train.episodic_vqa.shots.count=2"])).mixture.train
    assert (tasks["episodic_vqa"].shots.count, tasks["episodic_vqa"].shots.group) == (2, "episode")
    beams = Experiment.of(
        recipe.load("finetune/detection.yaml", ["data.eval.demo.decoding.beams=2"])
    ).mixture.eval
    assert beams["demo"].decoding == Decoding(max_tokens=384, beams=2)
