"""Coloured squares: a data set that the tiny model learns in seconds, for every use."""

import json

from PIL import Image

COLOURS = ["blue", "green", "red"]
QUESTION = "What colour is it?"
SIZE = (120, 60)
BOXES = {"blue": (0, 12, 48, 48), "green": (18, 0, 78, 24), "red": (72, 12, 120, 48)}

TASKS = {"caption": "Captioning", "answer": "VQA", "detect": "Detection", "classify": "Classification"}
TASKS |= {"read": "SplitOCR"}


def square(colour, scale=1):
    image = Image.new("RGB", SIZE, "grey")
    image.paste(colour, BOXES[colour])
    return image.resize((SIZE[0] * scale, SIZE[1] * scale), Image.Resampling.NEAREST)


def write(folder):
    """The pictures, squares.jsonl, and squares.yaml, which trains and evaluates on them."""
    rows = []
    for colour in COLOURS:
        square(colour).save(folder / f"{colour}.png")
        boxes = [{"label": colour, "box": BOXES[colour]}]
        truth = {
            "caption": f"a {colour} square",
            "answer": colour,
            "label": colour,
            "ocr": colour,
            "boxes": boxes,
        }
        rows.append({"image": f"{colour}.png", "question": QUESTION, **truth})
    (folder / "squares.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    tasks = {
        use: {"_target_": f"palix.datamodules.{name}", "source": str(folder / "squares.jsonl")}
        for use, name in TASKS.items()
    }
    for task in tasks.values():
        task["decoding"] = {"max_tokens": 12}
    tasks["detect"] |= {"noise": 0, "drop_labels": 0}
    recipe = {
        "model": {"extends": "models/tiny.yaml", "vision": {"resolution": 24}},
        "optimizer": {"lr": 2e-3, "warmup_steps": 5},
        "trainer": {"max_steps": 120, "enable_progress_bar": False},
        "data": {"global_batch_size": 15, "train": tasks, "eval": tasks},
    }
    (folder / "squares.yaml").write_text(json.dumps(recipe))
