"""Exact, evenly spaced frames from a video file."""

from __future__ import annotations

import io
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from PIL import Image

from palix.data.files import Contents
from palix.errors import BadRow, PalixError
from palix.records import Clip

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".ts", ".webm", ".wmv"}
)
MAX_FRAMES_IN_FILE = 1_000_000
MAX_FRAME_PIXELS = 8192 * 8192

# Other containers, AVI above all, stamp frames in the order they are stored and not the order they are shown.
_SEEKABLE_FORMATS = ("mov", "matroska")
# In others, such as MPEG-TS, decord drops the first frames and reports nothing.
_DECORD_FORMATS = ("mov", "matroska", "avi")
_ROUNDING_SECONDS = 1e-3
_Frame = TypeVar("_Frame")


@dataclass(frozen=True)
class _Timeline:
    """Every frame of a file in the order shown, learnt without decoding any."""

    seconds: list[float]
    duration: float
    stamps: list[int]
    keyframe_stamps: list[int]
    """Empty where stamps cannot identify frames, so that the file must be decoded from its start."""


def read_frames(clip: Clip) -> list[Image.Image]:
    """Gives `clip.frames` upright RGB frames: the middle one of each equal part of the clip.

    The clip is the frames shown from `start` up to, but not at, `end`. If it has too few, they repeat.
    Both readers give the same frames: files that decord cannot read exactly go to PyAV.
    """
    import av

    if type(clip.path) is bytes:  # So that messages do not spell the bytes out.
        clip = replace(clip, path=Contents(clip.path))
    if clip.frames < 1 or clip.reader not in ("pyav", "decord"):
        raise PalixError(
            f"Cannot read {clip.frames} frames with {clip.reader!r}. Ask for 1 or more, with pyav or decord."
        )
    try:
        with _open(clip) as container:
            timeline = _read_timeline(container, clip)
            use_decord = clip.reader == "decord" and container.format.name.startswith(_DECORD_FORMATS)
        chosen = _choose_frames(timeline, clip)
        wanted = sorted(set(chosen))
        decoded = (use_decord and _with_decord(clip, wanted)) or _with_pyav(clip, timeline, wanted)
        images = [Image.fromarray(pixels) for pixels in decoded]
    except FileNotFoundError as error:
        raise BadRow(
            f"{clip.path!s} does not exist. Check the path, or name its folder as the task's `root`."
        ) from error
    except (av.FFmpegError, OSError) as error:
        raise _damaged(clip, str(error.strerror)) from error
    if len(images) < len(wanted):
        raise _damaged(clip, f"frame {wanted[len(images)]} is missing")
    return [images[bisect_left(wanted, index)] for index in chosen]


def _damaged(clip: Clip, fault: str) -> BadRow:
    return BadRow(f"{clip.path!s} cannot be decoded as video ({fault}). Replace it with a whole copy.")


def _open(clip: Clip) -> InputContainer:
    import av

    # A playlist can pose as a video and name addresses to fetch.
    file = io.BytesIO(clip.path) if isinstance(clip.path, bytes) else str(clip.path.absolute())
    return av.open(file, "r", options={"protocol_whitelist": "file"})


def _read_timeline(container: InputContainer, clip: Clip) -> _Timeline:
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise _damaged(clip, "it has no picture track in a known format")
    stream = container.streams.video[0]
    if stream.codec_context.width * stream.codec_context.height > MAX_FRAME_PIXELS:
        raise BadRow(f"{clip.path!s} has frames of over {MAX_FRAME_PIXELS:,} pixels. Scale it down.")

    stamps, keyframe_stamps = [], []
    last_packet_ends = 0.0
    for packet in container.demux():
        stamp = packet.pts if packet.pts is not None else packet.dts
        if stamp is not None:
            last_packet_ends = max(
                last_packet_ends, float((stamp + (packet.duration or 0)) * packet.time_base)
            )
        if packet.stream_index != stream.index or not packet.size:
            continue
        if packet.is_keyframe and stamp is not None:
            keyframe_stamps.append(stamp)
        if not packet.is_discard:  # A trimmed MP4 keeps hidden frames that the first shown one needs.
            stamps.append(stamp)
        if len(stamps) > MAX_FRAMES_IN_FILE:
            raise BadRow(f"{clip.path!s} has over {MAX_FRAMES_IN_FILE:,} frames. Cut it into shorter files.")
    if not stamps:
        raise _damaged(clip, "it has no frames")

    seekable = container.format.name.startswith(_SEEKABLE_FORMATS)
    declared = (container.duration or 0) / 1e6
    if seekable and last_packet_ends < min(0.9 * declared, declared - 0.5):
        raise _damaged(clip, f"it stops after {last_packet_ends:.1f} of its {declared:.1f} seconds")

    frame_seconds = 1 / float(stream.average_rate or stream.guessed_rate or 25)
    distinct = sorted({stamp for stamp in stamps if stamp is not None})
    if len(distinct) == len(stamps) and stream.time_base:
        tick = float(stream.time_base)
        seconds = [(stamp - distinct[0]) * tick for stamp in distinct]
    else:
        seconds, seekable = [index * frame_seconds for index in range(len(stamps))], False
    return _Timeline(
        seconds, seconds[-1] + frame_seconds, distinct, sorted(keyframe_stamps) if seekable else []
    )


def _choose_frames(timeline: _Timeline, clip: Clip) -> list[int]:
    start = clip.start or 0.0
    end = timeline.duration if clip.end is None else clip.end
    if not (start <= end and start < timeline.duration and end >= 0):
        raise BadRow(
            f"{clip.path!s} lasts {timeline.duration:.2f} s, so it has no clip from {start:g} s to "
            f"{end:g} s. Correct `start` and `end`."
        )
    first = bisect_left(timeline.seconds, start - _ROUNDING_SECONDS)
    count = bisect_left(timeline.seconds, end - _ROUNDING_SECONDS) - first
    if count == 0:  # The clip is briefer than the frame on screen.
        first, count = max(bisect_right(timeline.seconds, start + _ROUNDING_SECONDS) - 1, 0), 1
    return [first + (2 * part + 1) * count // (2 * clip.frames) for part in range(clip.frames)]


def _with_pyav(clip: Clip, timeline: _Timeline, wanted: list[int]) -> Iterator[np.ndarray]:
    with _open(clip) as container:
        container.streams.video[0].codec_context.thread_count = 1  # Loader workers already fill the cores.
        if timeline.keyframe_stamps:
            frames = _seek_to_each(container, timeline, wanted)
        else:
            frames = _count_to_each(container.decode(video=0), wanted)
        for frame in frames:
            # With more threads the converter leaves a pool behind, and workers forked later hang on it.
            pixels = frame.to_ndarray(format="rgb24", threads=1)
            yield np.rot90(pixels, round(frame.rotation / 90))


def _seek_to_each(container: InputContainer, timeline: _Timeline, wanted: list[int]) -> Iterator[VideoFrame]:
    """Stops early at a frame that cannot be reached."""
    stream = container.streams.video[0]
    decoding, reached = container.decode(stream), timeline.keyframe_stamps[0]
    for index in wanted:
        target = timeline.stamps[index]
        keyframes = timeline.keyframe_stamps[: bisect_right(timeline.keyframe_stamps, target)]
        frame = _decode_until(decoding, target) if not keyframes or reached >= keyframes[-1] else None
        # In an open GOP a frame may depend on pictures before its keyframe, and the decoder then skips it.
        for keyframe in (*reversed(keyframes[-2:]), timeline.keyframe_stamps[0]):
            if frame is None:
                container.seek(keyframe, stream=stream)
                decoding = container.decode(stream)
                frame = _decode_until(decoding, target)
        if frame is None:
            return
        reached = target
        yield frame


def _decode_until(frames: Iterator[VideoFrame], stamp: int) -> VideoFrame | None:
    for frame in frames:
        if frame.pts is not None and frame.pts >= stamp:
            return frame if frame.pts == stamp else None
    return None


def _with_decord(clip: Clip, wanted: list[int]) -> list[np.ndarray] | None:
    """Gives None for files beyond decord: AV1, those with no duration, and frames a pixel wide."""
    try:
        import decord
    except ImportError as error:
        raise PalixError(
            "decord is not installed, and has wheels only for x86-64. Use the reader pyav."
        ) from error
    try:
        # Opened per call, since a reader inherited through a fork hangs.
        video = decord.VideoReader(
            io.BytesIO(clip.path) if isinstance(clip.path, bytes) else str(clip.path), num_threads=1
        )
        # Only next() is exact: decord's indexing and skip_frames seek, and land wrongly in an open GOP.
        in_order = (video.next() for _ in range(len(video)))
        frames = [frame.asnumpy() for frame in _count_to_each(in_order, wanted)]
    except (decord.DECORDError, RuntimeError):
        return None
    return frames if len(frames) == len(wanted) and frames[0].shape[2:] == (3,) else None


def _count_to_each(frames: Iterable[_Frame], wanted: list[int]) -> Iterator[_Frame]:
    keep = set(wanted)
    return (frame for index, frame in enumerate(islice(frames, wanted[-1] + 1)) if index in keep)
