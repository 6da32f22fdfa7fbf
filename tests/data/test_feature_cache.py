"""Whatever changes, training with the cache must see what training without it sees."""

import os
from dataclasses import replace

import pytest
import torch
from PIL import Image

from palix.data.augment import Augment
from palix.data.feature_cache import FeatureCache
from palix.data.mixture import Mixture
from palix.datamodules import Captioning
from palix.model.vision import VisionEncoder
from palix.training import PaLIXModule, Part


@pytest.fixture
def train(tiny, photos, plain_trainer, monkeypatch, tmp_path):
    """Trains for two epochs. Gives the features that the model saw, and how many images the ViT ran on."""
    monkeypatch.setenv("PALIX_CACHE", str(tmp_path / "cache"))
    seen, computed = [], []
    forward, features = VisionEncoder.forward, VisionEncoder.features

    def watched_forward(vision, images):
        seen.append(forward(vision, images))
        return seen[-1]

    def counted_features(vision, pixels):
        computed.append(len(pixels))
        return features(vision, pixels)

    monkeypatch.setattr(VisionEncoder, "forward", watched_forward)
    monkeypatch.setattr(VisionEncoder, "features", counted_features)

    def run(blueprint=tiny, augment=None, parts=None, precision="32-true", **options):
        seen.clear()
        computed.clear()
        mixture = Mixture(
            train={"photos": Captioning(photos, augment=augment)}, global_batch_size=4, **options
        )
        plain_trainer(max_steps=3, precision=precision).fit(PaLIXModule(blueprint, parts=parts), mixture)
        return torch.cat(seen).detach(), sum(computed)

    return run


def assert_fresh(train, expected_runs, **change):
    cached, runs = train(**change)
    torch.testing.assert_close(cached, train(cache_gigabytes=0, **change)[0])
    assert runs == expected_runs


def test_the_vit_runs_once_for_each_image_across_epochs_and_runs(train):
    uncached, runs = train(cache_gigabytes=0)
    assert runs == 12
    first, runs = train()
    assert 6 <= runs <= 10, "a step is loaded while the one before it is not yet cached"
    second, runs = train()
    assert runs == 0
    torch.testing.assert_close([first, second], [uncached, uncached])


def test_another_resolution_finds_nothing_stale(train, tiny):
    _, cold = train()
    assert_fresh(train, cold, blueprint=tiny.at_resolution(32))
    assert_fresh(train, 0, resolutions=[32])


def test_other_vit_weights_find_nothing_stale(train, tiny):
    _, cold = train()
    nudged = replace(
        tiny, weights=lambda name, size: tiny.weights(name, size) + 0.1 * (name == "vision.vit.norm.bias")
    )
    assert_fresh(train, cold, blueprint=nudged)


def test_another_precision_finds_nothing_stale(train):
    _, cold = train(precision="bf16-mixed")
    assert_fresh(train, cold)


def test_a_file_overwritten_with_the_same_size_and_time_is_read_again(train, photos):
    before, _ = train()
    path, status = photos[0]["image"], photos[0]["image"].stat()
    Image.new("RGB", (24, 16), "black").save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size

    after, runs = train()
    assert runs in (1, 2)
    assert not torch.allclose(after, before)
    torch.testing.assert_close(after, train(cache_gigabytes=0)[0])


@pytest.mark.parametrize(
    "change", [{"augment": Augment(zoom=(0.5, 0.9))}, {"parts": {"vision": Part(frozen=False)}}]
)
def test_augmentation_and_a_vit_that_trains_neither_read_nor_write_the_cache(train, change):
    before, _ = train()
    assert_fresh(train, 12, **change)
    after, runs = train()
    assert runs == 0
    torch.testing.assert_close(after, before)


def test_a_damaged_entry_is_computed_again(train, tmp_path):
    _, cold = train()
    for entry in (tmp_path / "cache").glob("*/*/*"):
        entry.write_bytes(entry.read_bytes()[:200])
    assert_fresh(train, cold)
    assert train()[1] == 0


def test_a_set_too_large_for_the_budget_is_not_cached(train, tmp_path):
    assert train(cache_gigabytes=1e-5)[1] == 12
    assert not list((tmp_path / "cache").glob("*/*/*"))


def test_a_full_cache_stops_growing_and_the_next_run_drops_the_entries_used_longest_ago(tmp_path):
    keys = [f"key{number:02}" for number in range(14)]
    cache = FeatureCache("vit", gigabytes=43e-6, folder=tmp_path)
    cache.store(keys, torch.zeros(14, 1000))
    assert [key for key in keys if cache.load([key])] == keys[:10]

    for entry in tmp_path.glob("*/*"):
        os.utime(entry, (1, 1))
    cache.load(keys[:5])
    cache = FeatureCache("vit", gigabytes=43e-6, folder=tmp_path)
    assert [key for key in keys if cache.load([key])] == keys[:5]
