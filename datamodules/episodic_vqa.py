"""Answer a question after seeing related images with their questions and answers."""

from palix.data.shots import Shots
from palix.datamodules.vqa import VQA


class EpisodicVQA(VQA):
    """Rows with the same `episode` belong together. An episode is three shots and the question."""

    use = None

    shots: Shots | None = Shots(count=3, group="episode", side="both")
