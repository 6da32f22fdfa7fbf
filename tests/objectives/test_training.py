"""Objectives under a plain Lightning trainer."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from palix import datamodules
from palix.callbacks import Generation, LabelScoring
from palix.data.collation import collate
from palix.data.demo import Clips, Names, Pages, Scenes, Sentences
from palix.data.demo.drawing import COLOURS, SHAPES
from palix.data.image_tokens import PatchCodebook
from palix.data.mixture import Mixture
from palix.datamodules import VQA, Captioning, Classification, Example, ImageTags, MultipleChoice, Task
from palix.errors import PalixError
from palix.experiment import Experiment
from palix.recipe import load
from palix.records import Decoding
from palix.training import Lora, Optimizer, PaLIXModule, Part
from palix.training.blueprint import Blueprint
from palix.training.checkpoint import Checkpoint
from palix.training.saving import save

FAST = Optimizer(lr=3e-3, warmup_steps=0)
SOURCES = {
    "EpisodicCaptioning": Names,
    "EpisodicVQA": Names,
    "ScreenshotParsing": Pages,
    "SpanCorruption": Sentences,
    "VideoSplitCaptioning": Clips,
}
OBJECTIVES = sorted(set(datamodules.__all__) - {"Example", "Task"})


def splits(source, size=3):
    return {"train": source(size=size), "eval": source(split="eval", size=2)}


def held_out_loss(trainer, module, task):
    trainer.validate(module, task, verbose=False)
    return trainer.callback_metrics[f"eval/{type(task).__name__.lower()}/loss"].item()


@pytest.mark.parametrize("name", OBJECTIVES)
def test_each_objective_trains_and_validates_alone(name, tiny, plain_trainer):
    options = {"image_tokenizer": PatchCodebook(codes=8, grid=3)} if name == "MaskedImage" else {}
    task = getattr(datamodules, name)(SOURCES.get(name, Scenes)(size=2), batch_size=2, **options)
    module, trainer = PaLIXModule(tiny, optimizer=FAST), plain_trainer(max_steps=1)
    trainer.fit(module, task)
    before = held_out_loss(trainer, module, task)
    trainer = plain_trainer(max_steps=4)
    trainer.fit(module, task)
    assert trainer.global_step == 4
    assert held_out_loss(trainer, module, task) < before


@pytest.mark.parametrize(
    ("limits", "steps"),
    [({"max_epochs": 2}, 6), ({"max_epochs": 1, "max_steps": 50}, 3), ({"max_epochs": 9, "max_steps": 4}, 4)],
)
def test_training_ends_at_the_first_limit_and_validates_on_the_eval_split(tiny, plain_trainer, limits, steps):
    trainer, task = plain_trainer(**limits), VQA(splits(Scenes, size=5), batch_size=2)
    trainer.fit(PaLIXModule(tiny), task)
    assert trainer.global_step == Mixture.of(trainer).steps == steps
    assert "eval/vqa/loss" in trainer.callback_metrics


def test_a_task_that_has_trained_is_scored_on_its_eval_split(tiny, plain_trainer):
    task, scoring = VQA(splits(Scenes), batch_size=2, decoding=Decoding(max_tokens=2)), Generation()
    module, trainer = PaLIXModule(tiny), plain_trainer(max_steps=1, callbacks=[scoring])
    for run in (trainer.fit, trainer.validate):
        run(module, task)
        assert [prediction.id for prediction in scoring.predictions.pop("vqa")] == ["eval-0", "eval-1"]


@pytest.mark.parametrize("kind", [Classification, MultipleChoice])
def test_ranking_picks_the_likeliest_choice(tiny, plain_trainer, kind):
    task, scoring, module = kind(Scenes(size=4), evaluation="rank"), LabelScoring(), PaLIXModule(tiny)
    plain_trainer(callbacks=[scoring]).validate(module, task, verbose=False)

    def loss(example, choice):
        return module.net(collate([tiny.processor().encode(replace(example, targets=[choice]))]))[0]

    examples = [task.held_out(index)[0] for index in range(4)]
    likeliest = [min(example.choices, key=lambda choice: loss(example, choice)) for example in examples]
    assert [prediction.prediction for prediction in scoring.predictions[kind.__name__.lower()]] == likeliest


def test_ranking_without_choices_is_refused(ready):
    with pytest.raises(PalixError, match="no choices to rank"):
        ready(VQA(Scenes(size=1), evaluation="rank")).held_out(0)


def test_a_users_objective_joins_a_mixture(tiny, plain_trainer):
    class Shouting(Task):
        truth = ("caption",)
        prompt = "Shout"
        metrics = ["cer"]  # noqa: RUF012
        marks: int = 1

        def example(self, row, rng):
            target = row.text("caption").upper() + "!" * self.marks
            return Example(images=self.pictures(row), prompt=self.ask(row), targets=[target])

    tasks = {"shout": Shouting(Scenes(size=2), marks=3), "say": Captioning(Scenes(size=2))}
    trainer = plain_trainer(max_steps=1)
    trainer.fit(PaLIXModule(tiny), Mixture(train=tasks, global_batch_size=2))
    assert {"train/loss/shout", "train/loss/say"} <= set(trainer.callback_metrics)
    assert tasks["shout"].held_out(0)[0].prompt == "Shout"
    with pytest.raises(TypeError, match="truth"):
        Shouting([], truth=())


def test_the_backbone_drops_out_only_in_training_and_a_frozen_vit_never(tiny, plain_trainer):
    module = PaLIXModule(replace(tiny, architecture=replace(tiny.architecture, dropout=0.1)))
    task, modes = Captioning(Scenes(size=2), batch_size=2), []
    plain_trainer().validate(module, task, verbose=False)

    def note(net, *_):
        parts = (net.backbone, net.vision)
        modes.append(
            (torch.is_grad_enabled(), *({layer.training for layer in part.modules()} for part in parts))
        )

    module.net.register_forward_pre_hook(note)
    task = Captioning(splits(Scenes), batch_size=2)
    plain_trainer(max_steps=2, val_check_interval=1).fit(module, task)
    plain_trainer().validate(module, task, verbose=False)
    plain_trainer(max_steps=1).fit(module, task)

    training, validating = (True, {True}, {False}), (False, {False}, {False})
    assert modes == [training, validating, training, validating, validating, training, validating]
    batch = collate([tiny.processor().encode(task.held_out(0)[0])])
    assert module.net.train()(batch)[0] != module.net(batch)[0]
    assert module.net.eval()(batch)[0] == module.net(batch)[0]


def test_lora_trains_and_its_checkpoint_loads_merged(tiny, plain_trainer, tmp_path):
    module = PaLIXModule(tiny, optimizer=FAST, lora=Lora(rank=2, alpha=6))
    trainer, task = plain_trainer(max_steps=4), Captioning(Scenes(size=2), batch_size=2)
    trainer.fit(module, task)
    save(trainer, module, tmp_path / "checkpoint")
    merged, start = Blueprint.from_checkpoint(Checkpoint(tmp_path / "checkpoint")).build(), tiny.build()

    def logits(net):
        batch = collate([tiny.processor().encode(task.held_out(0)[0])])
        states = net.backbone.decode(net.encode(batch), batch.targets, batch.target_lengths)
        return F.linear(states, net.backbone.vocabulary.output_matrix())

    torch.testing.assert_close(logits(merged), logits(module.net.eval()), atol=1e-4, rtol=0)
    updates = {name: weight - start.get_parameter(name) for name, weight in merged.named_parameters()}
    assert torch.linalg.matrix_rank(updates["backbone.decoder.blocks.0.cross_kv.weight"], rtol=1e-3) == 2
    assert not updates["backbone.vocabulary.embedding"].any()


def test_the_vit_alone_learns_classes_and_words_and_hands_its_weights_on(tiny, plain_trainer, tmp_path):
    rows = [
        {"image": row["image"], **tags}
        for row, tags in zip(
            Scenes(size=2), ({"label": "cat", "ocr": "red"}, {"label": "dog", "ocr": "blue"}), strict=True
        )
    ]
    module = PaLIXModule(replace(tiny, classes=["cat", "dog"]), optimizer=FAST, parts={"vision": Part()})
    trainer, task = plain_trainer(max_steps=60), ImageTags(rows, batch_size=2)
    trainer.fit(module, task)

    batch = collate([tiny.processor().encode(task.held_out(index)[0]) for index in range(2)])
    logits = module.net.tags(module.net.vision(batch.images).mean(1))
    red, blue = (2 + id for id in tiny.tokenizer.encode("red blue"))
    assert [sorted(tags) for tags in logits.topk(2).indices.tolist()] == [[0, red], [1, blue]]

    save(trainer, module, tmp_path / "vit")
    later = Experiment.of(load("stage1.yaml", [f"init_from={tmp_path / 'vit'}"])).blueprint().build()
    assert later.vision(batch.images).equal(module.net.eval().vision(batch.images))


def test_a_recipe_that_trains_vision_takes_its_classes_from_the_data():
    plain = [f"data.{role}.tags.{key}=null" for role in ("train", "eval") for key in ("columns", "labels")]
    assert Experiment.of(load("vit_ocr.yaml", plain)).blueprint().classes == sorted(Scenes.labels)
    assert Experiment.of(load("vit_ocr.yaml", [])).blueprint().classes == sorted([*SHAPES, *COLOURS])
