"""How a score grows with the number of shots."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

import lightning as L

from palix.callbacks.evaluation import TaskCallback, score
from palix.data.shots import Shots
from palix.data.task import Task
from palix.training.answering import predictions


class FewShotCurve(TaskCallback):
    """Logs `eval/TASK/N_shots/METRIC`, the mean over seeds, and `..._std`. A seed draws the pool and the shots."""

    def __init__(
        self,
        *,
        shots: Sequence[int] = (0, 4, 32),
        seeds: Sequence[int] = (0, 1, 2),
        text_shots_at_zero: int = 0,
        tasks: Sequence[str] | None = None,
    ) -> None:
        """The paper's zero-shot protocol is `text_shots_at_zero=2`."""
        super().__init__(tasks=tasks)
        self.seeds = seeds
        self.settings = {
            count: Shots(count=count or text_shots_at_zero, text_only=not count) for count in shots
        }

    def evaluate(self, trainer: L.Trainer, name: str, task: Task) -> dict[str, float]:
        curve = {}
        own = task.shots or Shots()
        for count, setting in self.settings.items():
            shots = replace(
                own, count=setting.count, at_least=None, text_only=setting.text_only or own.text_only
            )
            variants = [
                task.with_shots(replace(shots, seed=seed)) for seed in (self.seeds if shots.count else [0])
            ]
            runs = [
                score(task, predictions(trainer, name, variant.held_out), split=False) for variant in variants
            ]
            for metric in task.metrics:
                values = [run[metric] for run in runs]
                curve[f"{count}_shots/{metric}"] = statistics.mean(values)
                curve[f"{count}_shots/{metric}_std"] = statistics.stdev(values) if values[1:] else 0.0
        return curve
