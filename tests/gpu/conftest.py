from tests.training.conftest import finished, photos

__all__ = ["finished", "photos"]
