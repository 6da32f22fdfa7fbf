"""The shipped recipes. This file only makes their folder a package."""
