"""Mistakes in what a user gave us. Commands print these as one message, with no traceback."""


class PalixError(Exception):
    """Names the file, row or key at fault, and the remedy."""


class BadRow(PalixError):
    """One row, or a file that it names, cannot be used. The rest of the data may be fine."""
