"""Draws the README's picture: the first run's answers about the first held-out scenes, right or wrong.

python benchmarks/picture.py runs/stage1 docs/predictions.png
"""

import sys

import palix
from palix import drawing
from palix.data.demo import Scenes

SIDE = 240


def main(run: str, out: str) -> None:
    model, scenes, panels = palix.load(run), Scenes(split="eval"), []
    for index in range(8):
        image, question = scenes[index]["image"], scenes[index]["question"]
        texts = (
            f"Caption: {model.caption(image)}",
            f"{question} {model.answer(image, question)}",
            f"Read: {model.read_text(image)}",
        )
        panels.append((drawing.draw([image], side=SIDE), texts[index % len(texts)]))
    drawing.sheet(panels).save(out, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
