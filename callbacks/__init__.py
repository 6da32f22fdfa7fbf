"""Evaluation and reporting, as callbacks for any Lightning trainer whose data is a Task or a Mixture."""

from palix.callbacks.base import TaskCallback
from palix.callbacks.evaluation import Detection, Evaluation, Generation, LabelScoring
from palix.callbacks.fairness import DemographicParity, FairnessCheck, SubgroupAccuracy, Toxicity
from palix.callbacks.few_shot import FewShotCurve
from palix.callbacks.gallery import Gallery
from palix.callbacks.selection import EarlyStopping, KeepBest
from palix.callbacks.shuffled_images import ShuffledImages

__all__ = [
    "DemographicParity",
    "Detection",
    "EarlyStopping",
    "Evaluation",
    "FairnessCheck",
    "FewShotCurve",
    "Gallery",
    "Generation",
    "KeepBest",
    "LabelScoring",
    "ShuffledImages",
    "SubgroupAccuracy",
    "TaskCallback",
    "Toxicity",
]
