"""Pictures of predictions, in TensorBoard."""

from collections.abc import Sequence

import lightning as L
import numpy as np
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image

from palix import drawing
from palix.callbacks.base import TaskCallback, looks
from palix.callbacks.evaluation import latest_predictions
from palix.data.pictures import decode
from palix.data.task import Task
from palix.errors import BadRow
from palix.records import Prediction
from palix.training.answering import predict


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
    texts = [f"Prompt: {prompt}"]
    if prediction.boxes is None:
        texts += [f"Prediction: {prediction.prediction}", f"Reference: {''.join(prediction.references[:1])}"]
    boxes, truth = prediction.boxes or (), prediction.reference_boxes or ()
    return drawing.draw(frames, boxes=boxes, truth=truth, texts=texts, side=drawing.SMALLEST)
