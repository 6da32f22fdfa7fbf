"""The real lmms-eval, which finds palix by its entry point.

Its pins differ from ours, so it may live in another environment, whose Python PALIX_LMMS_PYTHON names.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from palix import metrics
from palix.data.demo import Scenes
from palix.evaluating import evaluate
from tests.export.squares import COLOURS, QUESTION, square

PYTHON = os.environ.get("PALIX_LMMS_PYTHON") or (find_spec("lmms_eval") and sys.executable)
pytestmark = pytest.mark.skipif(not PYTHON, reason="needs lmms-eval: install it, or set PALIX_LMMS_PYTHON")

MATCH = {"metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}]}
WRITTEN = {"output_type": "generate_until", "generation_kwargs": {"max_new_tokens": 12}, **MATCH}
TASKS = {
    "questions": {"doc_to_text": "question", **WRITTEN},
    "whole_prompts": {"doc_to_text": "Answer in en: {{question}}", **WRITTEN},
    "choices": {
        "output_type": "multiple_choice",
        "doc_to_text": "Classify this image",
        "doc_to_choice": COLOURS,
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    },
}


def write_tasks(folder):
    """The model knows the squares. It can only guess at the scenes, so its score is neither 0 nor 100."""
    images = [*map(square, COLOURS), *(Scenes()[index]["image"] for index in range(37))]
    with (folder / "rows.jsonl").open("w") as rows:
        for index, image in enumerate(images):
            image.save(path := folder / f"{index}.png")
            truth = dict.fromkeys(["answer", "label"], COLOURS[index % 3])
            print(json.dumps({"image": str(path), "question": QUESTION, **truth}), file=rows)
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(folder / "rows.jsonl")}}}
    for name, task in TASKS.items():
        task = {
            "task": name,
            **data,
            "test_split": "test",
            "doc_to_visual": "image",
            "doc_to_target": "answer",
            **task,
        }
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(task))


def test_lmms_eval_agrees_with_evaluate(shop, tmp_path):
    (tasks := tmp_path / "tasks").mkdir()
    write_tasks(tasks)
    command = [PYTHON, "-m", "lmms_eval", "--model", "palix", "--model_args", f"pretrained={shop}/export"]
    command += ["--include_path", tasks, "--tasks", ",".join(TASKS), "--log_samples", "--output_path", "out"]
    offline = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | offline, capture_output=True, text=True)
    reports = list(tmp_path.glob("out/**/*results.json"))
    assert reports, done.stdout + done.stderr
    theirs = json.loads(reports[0].read_bytes())["results"]

    changes = [f"data.eval.{task}=null" for task in ("caption", "detect", "read")]
    changes += [f"data.eval.{task}.source={tasks}/rows.jsonl" for task in ("answer", "classify")]
    changes += ["data.eval.classify.evaluation=rank"]
    ours = evaluate(shop / "export", str(shop / "squares.yaml"), changes, out=tmp_path / "ours")["tasks"]
    matched, ranked = ours["answer"]["scores"]["exact_match"], ours["classify"]["scores"]["top1"]
    assert 0 < min(matched, ranked) <= max(matched, ranked) < 100
    assert 100 * theirs["choices"]["acc,none"] == pytest.approx(ranked)

    answers = [
        made.prediction for made in metrics.read_predictions(tmp_path / "ours/predictions/answer.jsonl")
    ]
    assert len(set(answers)) > 1
    for name in ("questions", "whole_prompts"):
        assert 100 * theirs[name]["exact_match,none"] == pytest.approx(matched)
        samples = next(Path(tmp_path).glob(f"out/**/*samples_{name}.jsonl")).read_text().splitlines()
        assert [json.loads(line)["filtered_resps"] for line in samples] == answers
