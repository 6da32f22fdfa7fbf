"""A corpus drawn from a seed, with everything about it known. It enters like any user's file."""

from palix.data.demo.sources import Clips, Names, Pages, Scenes, Sentences

__all__ = ["Clips", "Names", "Pages", "Scenes", "Sentences"]
