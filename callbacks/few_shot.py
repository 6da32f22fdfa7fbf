"""How a score grows with the number of shots."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

import lightning as L

from palix.callbacks.base import TaskCallback
from palix.callbacks.scoring import overall_scores, rehearse, subgroup_scores
from palix.data.mixture import Mixture
from palix.data.shots import MAX_SHOTS, Shots
from palix.data.task import Task
from palix.training.answering import predict


class FewShotCurve(TaskCallback):
    """Logs `eval/TASK/N_shots/METRIC`, the mean over seeds, and its standard deviation as `..._std`."""

    def __init__(
        self,
        *,
        shots: Sequence[int] = (0, 4, 32),
        seeds: Sequence[int] = (0, 1, 2),
        text_shots_at_zero: int = 0,
        tasks: Sequence[str] | None = None,
    ) -> None:
        """A seed draws the pool and the shots. The paper's zero-shot protocol is `text_shots_at_zero=2`."""
        super().__init__(tasks=tasks)
        if not shots or not seeds or not all(0 <= n <= MAX_SHOTS for n in (*shots, text_shots_at_zero)):
            raise ValueError(f"shots and seeds need a value each, and shots are from 0 to {MAX_SHOTS}")
        self.shots, self.seeds, self.text_shots_at_zero = shots, seeds, text_shots_at_zero

    def suits(self, task: Task) -> bool:
        return super().suits(task) and bool(task.metrics)

    def with_shots(self, tasks: Mapping[str, Task]) -> list[Task]:
        """Those that it takes, with its most shots."""
        chosen = (task for name, task in tasks.items() if self.tasks is None or name in self.tasks)
        return [self._variants(task, max(self.shots))[0] for task in chosen if self.suits(task)]

    def setup(self, trainer: L.Trainer, module: L.LightningModule, stage: str) -> None:
        super().setup(trainer, module, stage)
        mixture = Mixture.of(trainer)
        mixture.exclude_from_shots(self.with_shots(mixture.eval))

    def check(self, task: Task) -> None:
        rehearse(self._variants(task, max(self.shots))[0])

    def evaluate(self, trainer: L.Trainer, name: str, task: Task) -> dict[str, float]:
        curve = {}
        for count in self.shots:
            runs = [self._scores(trainer, name, variant) for variant in self._variants(task, count)]
            for metric in runs[0]:
                values = [run[metric] for run in runs]
                curve[f"{count}_shots/{metric}"] = statistics.mean(values)
                if len(values) > 1:
                    curve[f"{count}_shots/{metric}_std"] = statistics.stdev(values)
        return curve

    def _variants(self, task: Task, count: int) -> list[Task]:
        """The task with this many shots, once for each seed that can make a difference."""
        shots = replace(task.shots or Shots(), count=count, at_least=None)
        if not count:
            shots = replace(shots, count=self.text_shots_at_zero, text_only=True)
        seeds = self.seeds if shots.count else self.seeds[:1]
        return [task.with_shots(replace(shots, seed=seed)) for seed in seeds]

    @staticmethod
    def _scores(trainer: L.Trainer, name: str, task: Task) -> dict[str, float]:
        made = predict(trainer, name, task.held_out)
        overall = overall_scores(task, made)
        return {metric: overall[metric] for metric in task.metrics} | subgroup_scores(task, made)
