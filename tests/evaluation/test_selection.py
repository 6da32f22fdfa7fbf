"""KeepBest and EarlyStopping, under a plain Trainer."""

import pytest

from palix import callbacks, datamodules
from palix.data.mixture import Mixture
from palix.errors import PalixError
from palix.training.checkpoint import Checkpoint


@pytest.fixture
def fit(plain_trainer, scripted, swatches):
    """Validates after each step, when the model gets that step's number of its four answers right."""

    def run(right, *watchers):
        rows = swatches(*["red"] * 4)
        module = scripted(lambda seen: "red" if int(seen.id) < right[seen.step - 1] else "xxx")
        tasks = {"t": datamodules.VQA(rows, metrics=["exact_match", "cer"])}
        trainer = plain_trainer(
            max_steps=len(right),
            val_check_interval=1,
            check_val_every_n_epoch=None,
            num_sanity_val_steps=1,
            callbacks=[*watchers, callbacks.Generation()],
        )
        trainer.fit(module, Mixture(train={"t": datamodules.VQA(rows)}, eval=tasks, global_batch_size=1))
        return trainer

    return run


@pytest.mark.parametrize(
    ("metric", "mode", "step", "value"),
    [("exact_match", None, 2, 75), ("cer", None, 2, 25), ("exact_match", "min", 4, 0)],
)
def test_only_the_first_best_checkpoint_is_kept(fit, tmp_path, metric, mode, step, value):
    fit([1, 3, 3, 0], callbacks.KeepBest(monitor=f"eval/t/{metric}", mode=mode))
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [f"best-{step:08}"]
    assert Checkpoint(tmp_path).manifest["best"] == {f"eval/t/{metric}": value}


def test_the_record_to_beat_outlives_the_process(fit, tmp_path):
    fit([3], callbacks.KeepBest(monitor="eval/t/exact_match"))
    fit([1, 2], callbacks.KeepBest(monitor="eval/t/exact_match"))
    assert Checkpoint(tmp_path).step == 1


@pytest.mark.parametrize(("min_delta", "last_step"), [(0, 5), (30, 3)])
def test_training_stops_when_patience_runs_out(fit, min_delta, last_step):
    stopping = callbacks.EarlyStopping(monitor="eval/t/exact_match", patience=2, min_delta=min_delta)
    assert fit([1, 0, 2, 2, 1, 4, 4], stopping).global_step == last_step


def test_patience_carries_over_a_resume(fit):
    before, after = (callbacks.EarlyStopping(monitor="eval/t/exact_match", patience=2) for _ in range(2))
    fit([3, 2], before)
    after.load_state_dict(before.state_dict())
    assert fit([2, 4, 4], after).global_step == 1


@pytest.mark.parametrize("monitor", ["cider", "eval/t/cider", "eval/other/cer"])
def test_a_name_that_nothing_logs_is_refused_before_training(fit, monitor):
    with pytest.raises(
        PalixError, match=r"no validation will log .* eval/t/loss, eval/t/exact_match, eval/t/cer"
    ):
        fit([1], callbacks.KeepBest(monitor=monitor))
