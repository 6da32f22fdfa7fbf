import gc
import multiprocessing
import pickle
import re
import sys
from pathlib import Path

import lightning as L
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from palix.data.collation import divide
from palix.data.demo import Names, Scenes
from palix.data.image_tokens import PatchCodebook
from palix.data.mixture import Mixture
from palix.data.processor import Encoded
from palix.datamodules import VQA, Captioning, Detection, EpisodicVQA, MaskedImage
from palix.training import PaLIXModule


def contents(step):
    return [
        (list(b.ids), b.tokens.tolist(), b.targets.tolist(), b.images.pixels.sum().item())
        for b in step.batches
    ]


class Watcher(L.Callback):
    def __init__(self):
        self.steps, self.held_out = [], []

    def on_train_batch_start(self, trainer, module, step, number):
        self.steps.append(step)

    def on_validation_batch_start(self, trainer, module, step, number):
        self.held_out.append(step)


def test_workers_change_nothing_and_fill_the_cache(tiny, plain_trainer, photos, monkeypatch, tmp_path):
    def run(workers):
        monkeypatch.setenv("PALIX_CACHE", str(tmp_path / f"cache{workers}"))
        train = {
            "photos": Captioning(photos),
            "boxes": Detection(Scenes(size=4)),
            "names": EpisodicVQA(Names(size=8)),
        }
        mixture = Mixture(
            train=train,
            eval={"photos": Captioning(photos)},
            global_batch_size=6,
            eval_batch_size=2,
            workers=workers,
        )
        trainer = plain_trainer(max_steps=3, callbacks=[watcher := Watcher()])
        trainer.fit(PaLIXModule(tiny), mixture)
        return watcher, trainer.callback_metrics["eval/photos/loss"].item()

    (alone, loss), (helped, helped_loss) = run(0), run(2)
    assert list(map(contents, helped.steps)) == list(map(contents, alone.steps))
    assert helped_loss == pytest.approx(loss, abs=1e-5)
    assert [batch.images.cached for step in helped.held_out for batch in step.batches] == [[True, True]] * 3


def test_a_spawned_worker_gets_the_data_and_not_the_model(tiny, plain_trainer, photos):
    masked = MaskedImage(photos, image_tokenizer=PatchCodebook(codes=4, grid=2), batch_size=2)
    for task in (masked, EpisodicVQA(Names(size=8), batch_size=2)):
        trainer = plain_trainer(max_steps=1)
        trainer.fit(PaLIXModule(tiny), task)
        steps = Mixture.of(trainer).training_steps()
        sent = pickle.dumps(steps)
        assert b"PaLIXModule" not in sent
        assert contents(pickle.loads(sent)[5]) == contents(steps[5])


def test_one_task_in_both_roles_reads_both_splits(tiny):
    task = VQA({"train": Scenes(size=3), "eval": Scenes(split="eval", size=2)})
    mixture = Mixture(train={"vqa": task}, eval={"vqa": task})
    assert (mixture.train["vqa"].size, mixture.eval["vqa"].size) == (3, 2)
    mixture.prepare(tiny.processor(), None)
    assert (mixture.train["vqa"].rows.id(0), mixture.eval["vqa"].rows.id(0)) == ("train-0", "eval-0")


def test_a_mixture_follows_the_model_that_it_is_given(tiny, plain_trainer):
    mixture = Mixture(eval={"vqa": VQA(Scenes(size=1))})
    for side in (48, 16):
        trainer = plain_trainer(callbacks=[watcher := Watcher()])
        trainer.validate(PaLIXModule(tiny.at_resolution(side)), mixture, verbose=False)
        assert watcher.held_out[0].batches[0].images.pixels.shape == (1, 3, side, side)


def test_resolutions_rise_in_turn_up_to_each_tasks_own_limit(tiny):
    tasks = {"free": VQA(Scenes(size=2)), "capped": VQA(Scenes(size=2), max_resolution=28)}
    mixture = Mixture(train=tasks, global_batch_size=2, resolutions=[16, 32])
    mixture.prepare(tiny.processor(), 4)
    steps = mixture.training_steps()
    sides = [
        {task: b.images.pixels.shape[-1] for b in steps[n].batches for task in b.tasks} for n in range(4)
    ]
    assert sides == [{"free": 16, "capped": 16}] * 2 + [{"free": 32, "capped": 24}] * 2
    assert [mixture.resolution_after(done) for done in range(5)] == [16, 16, 16, 32, 32]


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.sampled_from([16, 32]), st.integers(1, 80))), st.integers(1, 200))
def test_micro_batches_hold_each_example_once_within_the_budget(shapes, budget):
    examples = [Encoded("", resolution, [0] * length) for resolution, length in shapes]
    groups = divide(examples, budget)
    assert sorted(index for group in groups for index in group) == list(range(len(examples)))
    for group in groups:
        assert len({examples[index].resolution for index in group}) == 1
        assert len(group) == 1 or sum(examples[index].size for index in group) <= budget


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_forked_worker_shares_the_manifest(tmp_path):
    """Were rows Python objects, reading one would write its reference count, and so copy its page."""
    lines = (f"photos/{n // 2}.jpg,{'A dog runs on the beach. ' * 8}{n}\n" for n in range(40_000))
    (path := tmp_path / "rows.csv").write_text("image,caption\n" + "".join(lines))
    rows = Captioning(path).rows
    rows.id(0)

    def private_bytes():
        return 1024 * int(re.search(r"Private_Dirty: +(\d+)", Path("/proc/self/smaps_rollup").read_text())[1])

    def read_every_page():
        gc.freeze()  # A collection would touch all of pytest's own objects.
        before = private_bytes()
        assert all(rows[index].texts("caption") and rows.id(index) for index in range(0, len(rows), 4))
        assert private_bytes() - before < path.stat().st_size / 3

    (worker := multiprocessing.get_context("fork").Process(target=read_every_page)).start()
    worker.join()
    assert worker.exitcode == 0
