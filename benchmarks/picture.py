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
        image, question, boxes = scenes[index]["image"], scenes[index]["question"], []
        match index % 4:
            case 0:
                text = f"Caption: {model.caption(image)}"
            case 1:
                text = f"{question} {model.answer(image, question)}"
            case 2:
                text = f"Read: {model.read_text(image)}"
            case _:
                text, boxes = "Detect", model.detect(image)
        panels.append((drawing.draw([image], boxes=boxes, side=SIDE), text))
    drawing.sheet(panels).save(out, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
