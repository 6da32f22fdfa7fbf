"""Checks a recipe's data and shows what the model will see, without loading weights."""

import argparse
import json
from collections.abc import Sequence

from palix.cli import add_recipe_arguments, run


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="palix preview", description=__doc__)
    add_recipe_arguments(parser)
    parser.add_argument(
        "--json", type=int, metavar="N", help="print the first N training examples, a line each"
    )
    arguments = parser.parse_intermixed_args(argv)

    from palix import metrics, recipe, report
    from palix.console import say
    from palix.data.order import draws
    from palix.experiment import Experiment
    from palix.records import END, IMAGE

    experiment = Experiment.of(recipe.load(arguments.recipe, arguments.overrides))
    mixture, processor = experiment.mixture, experiment.blueprint().processor()
    mixture.prepare(processor, experiment.steps)
    mixture.try_tasks()
    for name in {name for task in mixture.eval.values() for name in task.metrics}:
        metrics.create(name)
    steps, decode = mixture.training_steps(), processor.tokenizer.decode
    bad_rows: list[tuple[str, str]] = []

    def shown(slot: int, task: str, draw: int) -> dict:
        _, encoded = steps.draw(task, draw, steps.processors_at(slot // steps.batch_size)[task], bad_rows)
        return {
            "task": task,
            "id": encoded.id,
            "prompt": decode([id for id in encoded.tokens if id not in (IMAGE, END)]),
            "targets": [decode(target.ids) for target in encoded.targets],
            "images": len(encoded.frames),
        }

    if arguments.json is not None:
        for slot, (task, draw) in enumerate(draws(steps.weights, 0, arguments.json)):
            print(json.dumps(shown(slot, task, draw)))
    else:
        report.mixture(mixture)
        examples = [shown(0, task, draw) for task in steps.weights for draw in range(2)]
        rows = [
            (e["task"], e["images"], e["prompt"][:300], "\n".join(t[:300] for t in e["targets"]))
            for e in examples
        ]
        report.table(("task", "images", "prompt", "targets"), rows)
    for reason in dict.fromkeys(reason for _, reason in bad_rows):
        say(f"Skipped {reason}", "yellow")


if __name__ == "__main__":
    run(main)
