"""Finds training images that are near-copies of evaluation images, and keeps them out of a run."""
