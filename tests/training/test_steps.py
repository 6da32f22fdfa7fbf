"""One optimizer step: its arithmetic, what it logs, and what it refuses."""

import pytest
import torch
from pytest import approx

from palix.errors import PalixError
from palix.fitting import fit
from palix.training.optimizers import ShardedAdafactor
from tests.training.launching import logged
from tests.training.probes import seen
from tests.training.runs import HERE, probe, start


def test_adafactor_equals_pytorchs():
    generator = torch.Generator().manual_seed(0)
    ours = [torch.randn(shape, generator=generator) for shape in [(7,), (5, 3), (1, 4, 6), (4, 3, 2, 2)]]
    ours.append(torch.zeros(3, 3))
    theirs = [weight.clone() for weight in ours]
    options = {"lr": 0.5, "weight_decay": 0.1}
    optimizers = ShardedAdafactor([{"params": ours, **options}]), torch.optim.Adafactor(theirs, **options)
    for scale in (1, 0, 30, 1e-3, 1, 1):
        for our, their in zip(ours, theirs, strict=True):
            our.grad = their.grad = scale * torch.randn(our.shape, generator=generator)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_float16_is_refused_with_the_reason(tmp_path):
    for strategy in ("auto", "fsdp"):
        overrides = [f"run_dir={tmp_path}", "trainer.precision=16-mixed", f"trainer.strategy={strategy}"]
        with pytest.raises(PalixError, match="overflow float16"):
            fit(str(HERE / "mixed.yaml"), overrides)


@pytest.mark.parametrize("on", ["one", "ddp", "fsdp"])
def test_a_step_that_is_not_finite_changes_no_weight_and_names_its_examples(tmp_path, on):
    job = start(tmp_path, probe("Poison", steps=[2]), probe("Spy"), "trainer.max_steps=3", on=on)
    job.results()
    before, bad, after = (seen(tmp_path, step, rank=int(on != "one")) for step in (1, 2, 3))
    assert bad["weights"].equal(before["weights"])
    assert after["weights"].isfinite().all()
    assert not after["weights"].equal(before["weights"])
    [warning] = [line for line in job.output.splitlines() if "not finite" in line]
    assert warning.startswith("Step 2")
    assert all(id.partition("/")[2] in warning for id in bad["ids"])


def test_a_run_that_stays_not_finite_stops(tmp_path):
    job = start(tmp_path, probe("Poison", steps=list(range(2, 20))), "trainer.max_steps=20").wait()
    assert job.statuses == [1]
    assert "10 in a row" in job.output


def test_logged_values_cover_all_ranks(finished):
    alone, shared = finished(), finished(on="fsdp")
    for column in ("loss/video", "share/text", "lr"):
        assert logged(shared, f"train/{column}") == approx(logged(alone, f"train/{column}"), abs=1e-4)

    def last(column):
        return logged(shared, f"train/{column}")[6]

    batches = [batch for rank in (0, 1) for batch in seen(shared, 6, rank)["tokens"]]
    tokens = sum(len(prompts) + len(targets) for prompts, targets in batches)
    assert last("tokens_per_s") / last("examples_per_s") == approx(tokens / 6)
    assert 0 < last("padding_share") < 1
    assert 0 < last("data_wait_share") < 1
    assert last("peak_memory_gb") > 0.1
