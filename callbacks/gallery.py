"""Pictures of predictions, in TensorBoard."""

import textwrap
from collections.abc import Sequence

import lightning as L
import numpy as np
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image, ImageDraw, ImageFont

from palix.callbacks.base import TaskCallback, looks
from palix.callbacks.evaluation import latest_predictions
from palix.data.pictures import decode
from palix.data.task import Task
from palix.errors import BadRow
from palix.records import Box, Prediction
from palix.training.answering import predict

HEIGHT, LINE = 320, 18
TRUE, PREDICTED = "lime", "magenta"


class Gallery(TaskCallback):
    """The first examples of each task, with true boxes in green and predicted ones in magenta."""

    def __init__(self, *, examples: int = 8, tasks: Sequence[str] | None = None) -> None:
        super().__init__(tasks=tasks)
        if examples < 1:
            raise ValueError("examples is 1 or more")
        self.examples = examples

    def suits(self, task: Task) -> bool:
        return super().suits(task) and looks(task)

    def evaluate(self, trainer: L.Trainer, name: str, task: Task) -> dict[str, float]:
        boards = [logger.experiment for logger in trainer.loggers if isinstance(logger, TensorBoardLogger)]
        if not boards:
            return {}
        made = latest_predictions(trainer).get(name) or predict(trainer, name, limit=self.examples)
        by_id = {prediction.id: prediction for prediction in made}
        for index in range(min(self.examples, task.size)) if trainer.is_global_zero else ():
            try:
                example = task.held_out(index)[0]
                frames = [frame for picture in example.images for frame in decode(picture)]
            except BadRow:
                continue
            picture = card(frames, task.tokenizer.render(example.prompt), by_id[example.id])
            for board in boards:
                board.add_image(f"{name}/{index}", np.array(picture), trainer.global_step, dataformats="HWC")
        return {}


def card(frames: Sequence[Image.Image], prompt: str, prediction: Prediction) -> Image.Image:
    """The frames side by side, above the prompt, the prediction and a reference."""
    scale = HEIGHT / max(frames[0].size)
    size = (max(1, round(frames[0].width * scale)), max(1, round(frames[0].height * scale)))
    width = max(HEIGHT, size[0] * len(frames))
    texts = {"Prompt": prompt}
    if prediction.boxes is None:
        texts |= {"Prediction": prediction.prediction, "Reference": " | ".join(prediction.references[:1])}
    lines = [
        line
        for name, text in texts.items()
        for line in textwrap.wrap(f"{name}: {text}", width // 8, max_lines=4)
    ]

    picture = Image.new("RGB", (width, size[1] + LINE * len(lines) + 8), "white")
    for index, frame in enumerate(frames):
        picture.paste(frame.resize(size), (index * size[0], 0))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    for number, line in enumerate(lines):
        pen.text((4, size[1] + 4 + number * LINE), line, "black", font)

    def outline(box: Box, colour: str) -> tuple[float, float]:
        x0, y0, x1, y1 = (corner * scale for corner in box.box)
        pen.rectangle((x0, y0, max(x0, x1), max(y0, y1)), outline=colour, width=2)
        return x0 + 3, y0 + 2

    for box in prediction.reference_boxes or ():
        outline(box, TRUE)
    for box in prediction.boxes or ():
        corner = outline(box, PREDICTED)
        pen.text(corner, f"{box.label} {box.score:.2f}", PREDICTED, font, stroke_width=1, stroke_fill="white")
    return picture
