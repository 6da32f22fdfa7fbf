"""Times `palix compare` on made-up runs: two arms of three seeds, with 5,000 examples each."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from palix import metrics
from palix.records import Box, Prediction

EXAMPLES, SEEDS = 5000, 3
WORDS = [f"word{number}" for number in range(2000)]


def answered(number: int, metric: str, model: random.Random) -> Prediction:
    """Sized as in VQAv2 and COCO: ten answers, five captions, or seven objects of 80 labels."""
    world = random.Random(number)
    if metric == "map":
        truths = []
        for _ in range(7):
            x, y, side = world.uniform(0, 400), world.uniform(0, 400), world.uniform(10, 200)
            truths.append(Box(str(int(80 * world.random() ** 2)), (x, y, x + side, y + side)))
        found = [
            Box(truth.label, tuple(corner + model.gauss(0, 6) for corner in truth.box), model.random())
            for truth in truths + truths[:3]
        ]
        return Prediction(str(number), "", (), tuple(found), tuple(truths))
    references, length = (5, 10) if metric == "cider" else (10, 1)
    topic = world.sample(WORDS, 2 * length)
    texts = tuple(" ".join(world.sample(topic, length)) for _ in range(references))
    return Prediction(str(number), " ".join(model.sample(topic, length)), texts)


def write_run(folder: Path, metric: str, seed: int) -> None:
    model = random.Random(str(folder.parts[-2:]))
    made = [answered(number, metric, model) for number in range(EXAMPLES)]
    metrics.write_predictions(folder / "predictions/task.jsonl", made)
    (folder / "recipe.yaml").write_text(f"{{seed: {seed}, init_from: {folder.parent.name}}}")
    (folder / "run.json").write_text(json.dumps({"format": 1, "finished": True}))
    (folder / "metrics.csv").write_text(f"step,eval/task/{metric}\n1,0\n")


def main() -> None:
    for metric in ("vqa_accuracy", "cider", "map"):
        with tempfile.TemporaryDirectory() as root:
            for arm in "ab":
                for seed in range(SEEDS):
                    write_run(Path(root, arm, f"seed-{seed}"), metric, seed)
            before = os.times()
            subprocess.run([sys.executable, "-m", "palix.compare", root], check=True, capture_output=True)
            after = os.times()
        seconds = after.children_user + after.children_system - before.children_user - before.children_system
        print(f"{metric}: {seconds:.1f} s of CPU time")


if __name__ == "__main__":
    main()
