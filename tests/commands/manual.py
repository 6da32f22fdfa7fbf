"""Follows a page of the manual from top to bottom, as a reader would, but with a tiny model and two steps.

Every command is parsed by its real parser and every recipe is built. Those that NEEDS_MORE does not match
are then run, among the files that `furnish` makes.
"""

import argparse
import importlib
import json
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import yaml
from PIL import Image

from palix import cli, metrics, recipe
from palix.experiment import Experiment
from palix.records import Box, Prediction

ROOT = Path(__file__).parents[2]

NEEDS_MORE = re.compile(
    r"data_dir|\b[A-Z][A-Z0-9]{3,}\b|\$|://"  # Data that the reader must bring.
    r"|torchrun|srun|trainer\.devices|--device|paper/|model=(?!tiny)"  # A cluster, or pretrained weights.
    r"|palix annotate"
)
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"(?:^|\s)(?:palix |-m palix[. ])(\w+)(.*)")
OTHER_PROGRAMS = (
    r"(cd|export|source|hf|lmms-eval|playwright|apt|apt-get|sudo|conda|micromamba|git|exit) |\w+=|\[ "
)
SHOP = """extends: finetune/caption.yaml
data:
  train: {demo: {source: train.csv, columns: {image: photo, caption: text}}}
  eval: {demo: {source: test.csv, columns: {image: photo, caption: text}}}
"""


def furnish(folder):
    """The files that the manual supposes its reader to have."""
    colours = {"red": 50, "blue": 60, "green": 70, "white": 80}
    for place in (folder, folder / "data"):
        (place / "photos").mkdir(parents=True)
        for colour, width in colours.items():
            Image.new("RGB", (width, 50), colour).save(place / f"photos/{colour}.jpg")
    for number in range(60):
        Image.new("RGB", (50 + number, 50), "red").save(folder / f"photos/{number}.jpg")
    rows = [f"photos/{colour}.jpg,{colour}\n" for colour in colours]
    files = {
        "train.csv": "photo,text\n" + "".join(rows[:2]),
        "test.csv": "photo,text\n" + "".join(rows[2:]),
        "products.csv": "photo,text\n" + "".join(f"{number}.jpg,red\n" for number in range(60)),
        "photos.csv": "image,caption\n" + "".join(rows),
        "data/products.csv": "photo,text\n" + "".join(rows),
        "data/invoices.jsonl": json.dumps({"image": "photos/red.jpg", "question": "Total?", "answer": "7"}),
        "shop.yaml": SHOP,
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    for name in ("photo.jpg", "new_photo.jpg"):
        Image.new("RGB", (70, 50), "blue").save(folder / name)
    box, details = Box("cat", (0, 0, 9, 9)), {"kind": "pet", "answer_type": "other"}
    answers = [Prediction(id, "a cat", (f"a cat {id}",) * 10, (box,), (box,), details) for id in "12"]
    for name in ("answers.jsonl", "detections.jsonl"):
        metrics.write_predictions(folder / name, answers)


def shrunk(compose):
    """`recipe.compose`, for runs of a second or so."""

    def compose_tiny(name, overrides=()):
        values = compose(name, overrides)
        if (values.get("model") or {}).get("backbone", {}).get("name"):
            values["model"] = compose("stage1.yaml")["model"]
        values["trainer"] |= {"max_steps": 2, "max_time": None, "precision": "32-true"}
        values["data"]["global_batch_size"] = 4
        for task in filter(None, (values["data"].get("eval") or {}).values()):
            task |= {"limit": 4, "decoding": {"max_tokens": 3}}
        for task in filter(None, (values["data"].get("train") or {}).values()):
            if isinstance(task["source"], dict) and ".demo." in task["source"].get("_target_", ""):
                task |= {"source": task["source"] | {"size": 16}, "max_epochs": None}
        return values

    return compose_tiny


class Reader:
    def __init__(self, monkeypatch):
        self.monkeypatch = monkeypatch
        self.module = ModuleType("manual")
        """Where the page's Python runs."""
        monkeypatch.setitem(sys.modules, "manual", self.module)
        self.parsed = []

    def follow(self, text):
        for block in BLOCK.finditer(text):
            indent, kind, code = block.groups()
            code = re.sub(rf"(?m)^{indent}", "", code)
            try:
                self.block(kind, code, introduction=text[: block.start()].rstrip().rpartition("\n\n")[2])
            except (Exception, SystemExit) as error:
                raise AssertionError(f"Line {text.count(chr(10), 0, block.start()) + 1}:\n{code}") from error
        for line in re.findall(r"`(palix \w+ [^`]*\.yaml[^`]*)`", BLOCK.sub("", text)):
            if not re.search(r"[A-Z]{3,}\.yaml|\.\.\.", line):
                self.command(line, run=False)

    def block(self, kind, code, introduction):
        match kind:
            case "bash" | "console":
                self.shell(code)
            case "python":
                self.python(code)
            case "yaml":
                self.yaml(code, introduction)
            case "json":
                json.loads(code)
            case "jsonl":
                list(map(json.loads, code.splitlines()))
            case _:
                assert kind in ("text", "csv"), "Name the block's language, so that it can be checked."

    def shell(self, code):
        lines = code.replace("\\\n", " ").splitlines()
        if any(line.startswith("$ ") for line in lines):  # The others are output.
            lines = [line[2:] for line in lines if line.startswith("$ ")]
        subprocess.run(["bash", "-n"], input="\n".join(lines), text=True, check=True)
        for line in filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)):
            if COMMAND.search(line) and "pip install" not in line:
                self.command(line, run=self.can_run(line))
            else:
                check_other_program(line)

    def can_run(self, code):
        unmade = [
            out.rstrip("/") for line in self.parsed for out in re.findall(r"(?:--out |run_dir=)(\S+)", line)
        ]
        return not (NEEDS_MORE.search(code) or any(out in code for out in unmade))

    def command(self, line, *, run):
        name, rest = COMMAND.search(line).groups()
        assert name in cli.COMMANDS
        arguments = shlex.split(re.split(r" [|>] ", rest)[0])
        main = importlib.import_module(f"palix.{name}").main
        parsed = parse(main, arguments)
        if run:
            main(shlex.split(re.sub(r"--seeds \d+", "--seeds 1", shlex.join(arguments))))
        elif getattr(parsed, "recipe", None):
            own = re.fullmatch(r"my\w*\.yaml", parsed.recipe)
            # `plan` does without data, and takes the keys that are left unset.
            overrides = [*["data_dir=DATA"] * (name == "plan"), *parsed.overrides]
            build("shop.yaml" if own else parsed.recipe, overrides)
        self.parsed += [line] * (not run)

    def python(self, code):
        program = compile(code, "manual", "exec")
        if "://" not in code:
            exec(program, vars(self.module))

    def yaml(self, code, introduction):
        """A recipe, some of a recipe's keys, or some of a task's."""
        values = recipe.parse(code)
        is_whole = "extends" in values and values.keys() <= {
            "extends",
            *(key.name for key in fields(Experiment)),
        }
        if not is_whole:
            if not values.keys() <= {key.name for key in fields(Experiment)}:
                values = {"data": {"train": {"demo": values}}}
            values = {"extends": "finetune/caption.yaml"} | values
        for module in set(re.findall(r"_target_: (\w+)\.\w+\b(?!\.)", code)):
            self.monkeypatch.setitem(sys.modules, module, self.module)
        named = re.findall(r"`(\w+\.yaml)`", introduction)
        file = Path(named[-1] if named and not (recipe.SHIPPED / named[-1]).exists() else "snippet.yaml")
        file.write_text(yaml.dump(values, Dumper=recipe.Dumper, sort_keys=False))
        build(file)
        # One with a name is there for the page's own commands to run.
        if is_whole and file.name == "snippet.yaml" and self.can_run(code):
            self.command(f"palix fit {file} run_dir=null", run=True)


class Parsed(Exception):
    pass


def parse(main, arguments):
    """What the command's own parser makes of the arguments. The command goes no further."""

    def stop_after(method):
        def parse_and_stop(*given, **options):
            raise Parsed(method(*given, **options))

        return parse_and_stop

    stops = {
        name: stop_after(getattr(argparse.ArgumentParser, name))
        for name in ("parse_args", "parse_intermixed_args")
    }
    try:
        with patch.multiple(argparse.ArgumentParser, **stops):
            main(arguments)
    except Parsed as parsed:
        return parsed.args[0]
    raise AssertionError("The command parsed no arguments.")


def build(name, overrides=()):
    """Checks a recipe's keys and types against the classes that it names. It opens no data."""
    with suppress(ModuleNotFoundError):  # A logger's own package.
        assert Experiment.of(recipe.load(name, overrides)).mixture


def check_other_program(line):
    """What it names of ours must exist."""
    if target := re.match(r"make (\w+)", line):
        assert f"\n{target[1]}:" in (ROOT / "Makefile").read_text()
    elif script := re.search(r"\b(benchmarks|tests)[/.]([\w/]+)", line):
        assert (ROOT / script[1] / script[2]).is_dir() or (ROOT / script[1] / f"{script[2]}.py").is_file()
    elif "pip install" in line:
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        for listing in re.findall(r"(?:palix|\.)\[([\w,]+)\]", line):
            assert set(listing.split(",")) <= extras.keys()
    else:
        assert re.match(rf"{OTHER_PROGRAMS}|python3? -m (nltk|spacy|venv)", line), f"Unknown command: {line}"
