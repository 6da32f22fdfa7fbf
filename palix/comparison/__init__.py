"""Sets runs side by side. It reads only their files, and needs no torch until it looks for pictures."""

from palix.comparison.differences import Comparison, compare

__all__ = ["Comparison", "compare"]
