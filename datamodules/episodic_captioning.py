"""Caption an image after seeing related images with their captions."""

from palix.data.shots import Shots
from palix.datamodules.captioning import Captioning


class EpisodicCaptioning(Captioning):
    """Rows with the same `episode`, such as a page's URL, belong together."""

    use = None

    shots: Shots | None = Shots(count=4, group="episode", side="both")
    targets_per_image: int = 1
