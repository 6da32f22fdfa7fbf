import os
import shutil

from palix.data.sources import cache, open_source


def test_a_full_cache_loses_the_entries_opened_longest_ago(write, tmp_path, monkeypatch):
    monkeypatch.setenv("PALIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    files = [write(f"{number}.bin", b"x" * 100) for number in range(5)]

    def entry(file):
        cache._make_room.cache_clear()  # As in a new process.
        return cache.cached(file, "copy", lambda draft: shutil.copy(file, draft))

    entries = [entry(file) for file in files[:4]]
    assert all(each.exists() for each in entries)
    for second, each in enumerate(entries):
        os.utime(each.parent, (second, second))
    entry(files[0]), entry(files[4])
    assert [each.exists() for each in entries] == [True, False, False, True]


def test_a_long_run_outlasts_its_unpacked_shard(pack, tmp_path, monkeypatch):
    monkeypatch.setenv("PALIX_CACHE", str(tmp_path / "cache"))
    shard = open_source(pack(tmp_path / "a.tar.gz", {"1.jpg": b"pixels"}))
    assert shard[0]["image"].contents == b"pixels"
    shutil.rmtree(tmp_path / "cache")
    assert shard[0]["image"].contents == b"pixels"
