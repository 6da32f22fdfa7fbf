"""Evaluation and reporting, as callbacks for any Lightning trainer whose datamodule is a Task or a Mixture."""

from palix.callbacks.evaluation import Detection, Evaluation, Generation, LabelScoring, TaskCallback
from palix.callbacks.few_shot import FewShotCurve
from palix.callbacks.gallery import Gallery
from palix.callbacks.selection import EarlyStopping, KeepBest
from palix.callbacks.shuffled_images import ShuffledImages

__all__ = [
    "Detection",
    "EarlyStopping",
    "Evaluation",
    "FewShotCurve",
    "Gallery",
    "Generation",
    "KeepBest",
    "LabelScoring",
    "ShuffledImages",
    "TaskCallback",
]
