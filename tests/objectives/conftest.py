import random

import pytest
from PIL import Image


@pytest.fixture(scope="session")
def photo(tmp_path_factory):
    """A white 200 x 100 image file."""
    path = tmp_path_factory.mktemp("photos") / "photo.png"
    Image.new("RGB", (200, 100), "white").save(path)
    return path


@pytest.fixture
def ready(tiny):
    def prepare(task, training=True):
        task.prepare(tiny.tokenizer, training=training)
        return task

    return prepare


@pytest.fixture
def taught(tiny, ready):
    """Every prompt, with its targets, that a task makes of its first row over many draws."""

    def texts(task, draws=100):
        ready(task)
        examples = [task.training_example(0, random.Random(seed)) for seed in range(draws)]
        return {tuple(map(tiny.tokenizer.render, [e.prompt, *e.targets])) for e in examples}

    return texts


@pytest.fixture
def asked(tiny, ready):
    """Each prompt, with its references, that evaluation makes of a task's first row."""

    def texts(task):
        examples = ready(task, training=False).held_out(0)
        return [(tiny.tokenizer.render(example.prompt), list(example.references)) for example in examples]

    return texts
