"""Runs of the recipes in this folder."""

from pathlib import Path

from tests.training.launching import palix

HERE = Path(__file__).parent

LAYOUTS = {
    "one": {"ranks": 1, "strategy": "auto"},
    "ddp": {"ranks": 2, "strategy": "ddp"},
    "fsdp": {"ranks": 2, "strategy": "fsdp"},
    "fsdp3": {"ranks": 3, "strategy": "fsdp"},
    "hybrid": {"ranks": 4, "strategy": "fsdp", "nodes": 2},
}


def start(run, *overrides, recipe="mixed.yaml", on="one", **job):
    layout = dict(LAYOUTS[on])
    strategy = f"trainer.strategy={layout.pop('strategy')}"
    recipe = HERE / recipe if (HERE / recipe).exists() else recipe
    return palix("fit", recipe, f"run_dir={run}", strategy, *overrides, **layout | job)


def probe(kind, **options):
    """The override that adds a callback from `probes`."""
    settings = "".join(f", {key}: {value}" for key, value in options.items())
    return f"callbacks.{kind.lower()}={{_target_: tests.training.probes.{kind}{settings}}}"


def saved(run):
    return sorted(path.name for path in Path(run, "checkpoints").iterdir())
