import importlib.util
import multiprocessing
from fractions import Fraction

import av
import numpy as np
import pytest

from palix.data import video
from palix.data.video import VIDEO_SUFFIXES, read_frames
from palix.errors import BadRow
from palix.records import Clip

FRAMES, RATE = 48, 12
ENCODINGS = {
    "closed.mp4": ("libx264", {"x264-params": "keyint=12:scenecut=0"}),
    "open.mp4": ("libx264", {"x264-params": "keyint=12:scenecut=0:open-gop=1:bframes=3:b-adapt=0"}),
    "open.mkv": ("libx264", {"x264-params": "keyint=12:scenecut=0:open-gop=1:bframes=3:b-adapt=0"}),
    "open_hevc.mp4": ("libx265", {"x265-params": "keyint=12:open-gop=1:pools=none:log-level=none"}),
    "reordered.avi": ("libx264", {"x264-params": "keyint=12:bframes=3:b-adapt=0"}),
    "broadcast.ts": ("libx264", {"x264-params": "keyint=12:bframes=3:b-adapt=0"}),
    "vp9.webm": ("libvpx-vp9", {"g": "12", "deadline": "realtime"}),
}
NO_DECORD = pytest.mark.skipif(not importlib.util.find_spec("decord"), reason="decord is not installed")


@pytest.fixture(params=["pyav", pytest.param("decord", marks=NO_DECORD)])
def reader(request):
    return request.param


def encode(path, codec="libx264", options=None, *, stamps=range(FRAMES), container_options=None):
    """Writes a clip in which frame n has the brightness 5n + 10."""
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(codec, rate=RATE, options={"crf": "8", **(options or {})})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.thread_count = 64, 48, 1
        for number, stamp in enumerate(stamps):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 5 * number + 10, np.uint8))
            frame = frame.reformat(format="yuv420p", threads=1)
            frame.pts, frame.time_base = stamp, Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def numbers(clip):
    return [round((np.mean(frame) - 9.5) / 5) for frame in read_frames(clip)]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return {name: encode(folder / name, *settings) for name, settings in ENCODINGS.items()}


@pytest.mark.parametrize("name", ENCODINGS)
def test_frames_are_the_centres_of_equal_parts(clips, name, reader):
    assert numbers(Clip(clips[name], 4, reader=reader)) == [6, 18, 30, 42]
    assert numbers(Clip(clips[name], FRAMES, reader=reader)) == list(range(FRAMES))


@pytest.mark.parametrize("name", ENCODINGS)
def test_frames_around_a_keyframe_are_exact_on_their_own(clips, name, reader):
    for number in (0, 21, 22, 23, 24, 25, 47):
        assert numbers(Clip(clips[name], 1, number / RATE, (number + 1) / RATE, reader)) == [number]


@NO_DECORD
@pytest.mark.parametrize("name", [name for name in ENCODINGS if name != "broadcast.ts"])
def test_decord_does_the_decoding_when_chosen(clips, name, monkeypatch):
    monkeypatch.delattr(video, "_with_pyav")
    assert numbers(Clip(clips[name], 2, reader="decord")) == [12, 36]


def test_short_clips_repeat_their_frames(tmp_path, reader):
    path = encode(tmp_path / "three.mp4", stamps=range(3))
    assert numbers(Clip(path, 16, reader=reader)) == [0] * 5 + [1] * 6 + [2] * 5


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [(1, 2, [15, 21]), (3, None, [39, 45]), (None, 1, [3, 9]), (3, 99, [39, 45]), (1.01, 1.02, [12, 12])],
)
def test_cuts(clips, reader, start, end, expected):
    assert numbers(Clip(clips["open.mp4"], 2, start, end, reader)) == expected


@pytest.mark.parametrize(("start", "end"), [(5, 6), (2, 1), (float("nan"), 1)])
def test_a_cut_outside_the_file_is_a_bad_row(clips, start, end):
    with pytest.raises(BadRow, match=r"closed\.mp4 lasts 4\.00 s"):
        read_frames(Clip(clips["closed.mp4"], 2, start, end))


def test_cuts_follow_the_clock_at_a_variable_frame_rate(tmp_path, reader):
    path = encode(tmp_path / "variable.mkv", stamps=[0, 1, 2, 3, 24, 30, 36, 37])
    assert numbers(Clip(path, 2, 2, 3, reader)) == [4, 5]


def test_frames_trimmed_by_an_edit_list_are_not_shown(tmp_path, reader):
    path = encode(tmp_path / "trimmed.mp4", stamps=range(-6, 18))
    assert numbers(Clip(path, 18, reader=reader)) == list(range(6, 24))


@pytest.mark.parametrize("name", ["plain.mp4", "streamable.mp4", "cut.mkv"])
def test_a_truncated_file_is_a_bad_row(tmp_path, name, reader):
    moov_first = {"movflags": "faststart"} if name == "streamable.mp4" else None
    path = encode(tmp_path / name, options={"g": "1"}, container_options=moov_first)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(BadRow, match=name):
        read_frames(Clip(path, 2, reader=reader))


@pytest.mark.parametrize("content", [None, b"", b"<html>Not found</html>"])
def test_missing_and_false_files_are_bad_rows(tmp_path, write, content, reader):
    path = tmp_path / "clip.mp4" if content is None else write("clip.mp4", content)
    with pytest.raises(BadRow, match=r"clip\.mp4"):
        read_frames(Clip(path, 2, reader=reader))


@pytest.mark.parametrize("limit", ["MAX_FRAMES_IN_FILE", "MAX_FRAME_PIXELS"])
def test_limits(clips, monkeypatch, limit):
    monkeypatch.setattr(video, limit, 40)
    with pytest.raises(BadRow, match="over 40"):
        read_frames(Clip(clips["closed.mp4"], 2))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="cannot fork here")
def test_a_forked_worker_reads_after_its_parent_has(clips, reader):
    clip = Clip(clips["open.mp4"], 4, reader=reader)
    in_parent = numbers(clip)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(numbers, [clip]).get(timeout=30) == in_parent


def test_awkward_real_videos(data_dir, reader):
    paths = [path for path in (data_dir / "odd_videos").rglob("*") if path.suffix in VIDEO_SUFFIXES]
    assert len(paths) == 9
    for path in paths:
        frames = read_frames(Clip(path, 16, reader=reader))
        assert [(frame.mode, frame.size) for frame in frames] == [("RGB", frames[0].size)] * 16


@NO_DECORD
@pytest.mark.parametrize(
    "name",
    [f"odd_videos/decord/video_{degrees}.mov" for degrees in (0, 90, 180, 270)]
    + ["odd_videos/decord/unordered.mov", "msvd/video/5YJaS2Eswg0_22_26.avi"],
)
def test_both_readers_agree_on_real_frames_and_their_rotation(data_dir, name):
    ours, decords = (
        np.stack(read_frames(Clip(data_dir / name, 3, reader=each))) for each in ("pyav", "decord")
    )
    assert np.abs(ours.astype(np.int16) - decords).mean() < 3
