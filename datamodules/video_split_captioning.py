"""Split-captioning on a few frames of a short video."""

from palix.datamodules.split_captioning import SplitCaptioning


class VideoSplitCaptioning(SplitCaptioning):
    needs = ("video",)

    prompt: str = "Complete the video caption in {lang} at {position}:"
    frames: int = 4
