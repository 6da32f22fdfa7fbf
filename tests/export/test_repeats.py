"""A picture that comes again within a call is read once, and goes through the ViT once."""

import pytest
import torch

import palix
from palix import predictor
from palix.data import pictures, repeats
from palix.data.collation import collate
from palix.data.shots import Shots
from palix.records import Example
from tests.export.squares import COLOURS, QUESTION, square

SQUARES = [square(colour) for colour in COLOURS]


@pytest.fixture
def counted(shop, monkeypatch):
    """A model with small batches, and how many pictures it has read and its ViT has seen."""
    model, counts = palix.load(shop / "export", batch_size=4, precision="32-true"), {"read": 0, "seen": 0}
    vision, features = model.predictor.net.vision, model.predictor.net.vision.features

    def see(pixels):
        counts["seen"] += len(pixels)
        return features(pixels)

    def read(*arguments):
        counts["read"] += 1
        return pictures.pixels(*arguments)

    monkeypatch.setattr(vision, "features", see)
    monkeypatch.setattr(repeats, "pixels", read)
    monkeypatch.setattr(predictor, "MAX_READERS", 1)
    return model, counts


def test_one_image_asked_many_questions(counted, shop):
    model, counts = counted
    assert model.answer(shop / "red.png", [QUESTION] * 10) == ["red"] * 10
    assert counts == {"read": 1, "seen": 1}


def test_shots_give_the_same_scores_as_with_no_sharing(counted, monkeypatch):
    model, counts = counted
    inputs = [SQUARES[2].rotate(angle) for angle in range(0, 100, 10)]
    shots = [(SQUARES[0], "blue"), (SQUARES[1], "green")]
    shared = model.classify(inputs, COLOURS, shots=shots)
    assert counts["seen"] == 12
    assert counts["read"] == 12

    monkeypatch.setattr(predictor, "RecentFeatures", lambda _: lambda batch: batch)
    plain = model.classify(inputs, COLOURS, shots=shots)
    assert counts["seen"] == 12 + 30
    assert [each.scores for each in shared] == [pytest.approx(each.scores, abs=1e-4) for each in plain]


def test_shots_from_a_pool(counted, shop):
    model, counts = counted
    inputs = [SQUARES[2].rotate(angle) for angle in range(10, 100, 10)]
    model.caption(inputs, shots=Shots(count=2, pool=shop / "squares.jsonl"))
    assert counts["seen"] == 9 + 3


def test_nothing_is_kept_from_one_call_to_the_next(model, tmp_path):
    for colour in COLOURS:
        square(colour).save(tmp_path / "same.png")
        assert model.answer(tmp_path / "same.png", QUESTION) == colour


def test_past_the_budget_only_the_last_batch_is_kept(model):
    processor = model.predictor.blueprint.processor()
    recent = repeats.RecentFeatures(lambda pixels: pixels.flatten(2).float(), budget=0)
    for places in ([0, 1, 0], [2, 1], [0], [1, 2, 0, 2]):
        batch = collate([processor.encode(Example(prompt="", images=[SQUARES[n] for n in places]))])
        assert torch.equal(recent(batch).images.features, batch.images.pixels.flatten(2).float())
        assert len(recent.kept) == len(set(places))
