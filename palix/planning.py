"""A plan from start to end: what a recipe would cost on some devices, and whether it would fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from rich import filesize

from palix import recipe, report
from palix.console import say
from palix.data.blend import DEDUP
from palix.data.mixture import Mixture
from palix.data.processor import Encoded
from palix.errors import PalixError
from palix.experiment import Experiment
from palix.hardware import has_bfloat16
from palix.training import Blueprint
from palix.training.costs import DEVICES, Device, Workload, this_device
from palix.training.memory import Footprint, size_of, target_lengths
from palix.training.sharding import count_replicas
from palix.training.survey import Assumptions, StandIn, Survey
from palix.training.trainer import check_precision, devices_per_node

GPUS_IN_A_NODE = 8


@dataclass(frozen=True, kw_only=True)
class TaskPlan:
    rows: int
    share: float
    epochs: float | None
    tokens: float
    """Of an average example: images, prompt and targets."""
    flops: float
    """Of an average example."""
    cache_gb: float
    """What its images' features take, or would take."""
    cached: bool
    assumed: str | None
    """Why its sizes are assumed, if they are."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    parameters: int
    trained_parameters: int
    device: str
    devices: int
    shard_size: int | None
    precision: str
    memory_gb: dict[str, float]
    available_gb: float
    fits: bool
    steps: int | None
    flops_per_step: float
    utilisation: float
    seconds_per_step: float
    hours: float | None
    cache_gb: float
    checkpoint_gb: float
    tasks: dict[str, TaskPlan]
    assumptions: Assumptions


def plan(
    name: str,
    overrides: Sequence[str] = (),
    *,
    kind: str | None = None,
    devices: int | None = None,
    utilisation: float = 0.35,
    assumptions: Assumptions | None = None,
) -> Plan:
    experiment, assumptions = _experiment(name, overrides), assumptions or Assumptions()
    options, mixture = experiment.trainer, experiment.mixture
    kind, device, precision = _hardware(kind, options)
    per_node = devices_per_node(options)
    devices = devices or per_node * options.get("num_nodes", 1)

    _keep_to_a_list(mixture)
    blueprint = _blueprint(experiment)
    survey = Survey(mixture, blueprint.processor(), experiment.steps, assumptions)
    if experiment.trains == "vision":
        classes = {name for task in mixture.train.values() for name in getattr(task, "classes", ())}
        blueprint = replace(blueprint, classes=sorted(classes))
    net = experiment.module(blueprint).empty_net()
    footprint = Footprint(
        net=net,
        architecture=blueprint.architecture,
        device="cpu" if kind == "cpu" else "cuda",
        item=2 if precision.startswith("bf16") else 4,
        optimizer=experiment.optimizer.name,
        recompute=experiment.activation_checkpointing,
        processes=devices,
        shard_size=_shard_size(experiment, devices, per_node),
    )
    memory = {part: size / 1e9 for part, size in footprint.peak(survey.loads(devices)).items()}
    memory["total"] = sum(memory.values())
    # A machine's CPU processes share its memory and its cores.
    sharing = max(1, devices // options.get("num_nodes", 1)) if kind == "cpu" else 1

    workload = Workload.of(net, blueprint.architecture)
    tasks = {name: _task_plan(name, survey, workload, footprint.item) for name in survey.steps.weights}
    flops = mixture.global_batch_size * sum(task.share * task.flops for task in tasks.values())
    seconds = flops / (devices / sharing * device.flops * utilisation)
    whole = replace(footprint, shard_size=None)
    return Plan(
        parameters=size_of(net.parameters()),
        trained_parameters=footprint.trained,
        device=kind,
        devices=devices,
        shard_size=footprint.shard_size,
        precision=precision,
        memory_gb=memory,
        available_gb=device.gigabytes / sharing,
        fits=memory["total"] <= device.gigabytes / sharing,
        steps=experiment.steps,
        flops_per_step=flops,
        utilisation=utilisation,
        seconds_per_step=seconds,
        hours=experiment.steps * seconds / 3600 if experiment.steps else None,
        cache_gb=min(mixture.cache_gigabytes, sum(task.cache_gb for task in tasks.values() if task.cached)),
        checkpoint_gb=(whole.weights() + whole.optimizer_state()) / 1e9,
        tasks=tasks,
        assumptions=assumptions,
    )


def show(plan: Plan) -> None:
    rows = [
        (
            name + "*" * bool(task.assumed),
            f"{task.rows:,}",
            f"{task.share:.1%}",
            "" if task.epochs is None else f"{task.epochs:,.2f}",
            f"{task.tokens:,.0f}",
            _bytes(task.cache_gb) + ", unused" * (not task.cached) if task.cache_gb else "",
        )
        for name, task in plan.tasks.items()
    ]
    report.table(("task", "rows", "share", "epochs", "tokens", "cache"), rows)
    if reasons := [task.assumed for task in plan.tasks.values() if task.assumed]:
        sizes = plan.assumptions
        say(
            f"* Assumed: these rows, {sizes.prompt_tokens} tokens in a prompt and {sizes.target_tokens} in "
            f"a target. Set them with --rows, --prompt-tokens and --target-tokens, or supply the data: "
            f"{reasons[0]}",
            "yellow",
        )
    report.table(("memory per device", "GB"), [(part, f"{gb:,.2f}") for part, gb in plan.memory_gb.items()])
    sharding = f", sharded over {plan.shard_size}" if plan.shard_size else ""
    lines = {
        "parameters": f"{plan.parameters:,}, of which {plan.trained_parameters:,} train",
        "devices": f"{plan.devices} x {plan.device} in {plan.precision}{sharding}",
        "FLOPs per step": f"{plan.flops_per_step:.2e}",
        "time per step": f"{plan.seconds_per_step:.3g} s, if {plan.utilisation:.0%} of the peak is reached",
        "time in all": f"{_duration(plan.hours)} for {plan.steps:,} steps"
        if plan.hours
        else "as max_time says",
        "disk": f"{_bytes(plan.checkpoint_gb)} a checkpoint, and {_bytes(plan.cache_gb)} of feature cache",
    }
    report.table(("estimate", ""), lines.items())
    verdict = f"it needs about {plan.memory_gb['total']:,.1f} GB of each device's {plan.available_gb:,.1f}"
    if plan.fits:
        say(f"This run should fit: {verdict}.", "green")
    else:
        say(f"This run will not fit: {verdict}. {_remedy(plan.memory_gb)}", "red")


def _experiment(name: str, overrides: Sequence[str]) -> Experiment:
    values = recipe.compose(name, overrides)
    if values.get("data_dir", "???") == "???":
        values["data_dir"] = "DATA_DIR"
    if values.get("init_from") == "???":
        values["init_from"] = None
    return Experiment.of(recipe.resolve(values))


def _if_there(folder: str | None) -> str | None:
    return folder if folder and Path(folder).expanduser().exists() else None


def _keep_to_a_list(mixture: Mixture) -> None:
    """A search for copies can take hours, and a list may not have been written yet."""
    if mixture.exclude and (mixture.exclude == DEDUP or not _if_there(str(mixture.exclude))):
        say(
            f"Rows are counted without data.exclude={mixture.exclude}. To count as the run will, give it "
            "a list that `palix dedup` has written.",
            "yellow",
        )
        mixture.exclude = None


def _hardware(kind: str | None, options: dict[str, Any]) -> tuple[str, Device, str]:
    """The kind of device, what one can do, and the precision that it would run in."""
    if kind not in (None, "cpu", *DEVICES):
        raise PalixError(f"--device {kind} is not known. Choose from: cpu, {', '.join(DEVICES)}.")
    on_gpu = kind != "cpu" and torch.cuda.is_available() and options.get("accelerator") != "cpu"
    here = "cuda" if on_gpu else "cpu"
    if (precision := str(options.get("precision", "auto"))) == "auto":
        precision = "bf16-mixed" if kind in DEVICES or has_bfloat16(here) else "32-true"
    check_precision(precision)
    dtype = torch.bfloat16 if precision.startswith("bf16") else torch.float32
    if kind in DEVICES:
        return str(kind), DEVICES[str(kind)].running_in(dtype), precision
    return torch.cuda.get_device_name() if on_gpu else "cpu", this_device(here, dtype), precision


def _blueprint(experiment: Experiment) -> Blueprint:
    """Only shapes count, so the run to start from need not exist yet, nor a given shape's tokenizer."""
    shaped = replace(experiment, trains="model", init_from=_if_there(experiment.init_from))
    try:
        return shaped.blueprint()
    except PalixError as error:
        model = shaped.model
        if not (
            model and model.backbone.tokenizer and model.backbone.shape and model.backbone.shape.vocabulary
        ):
            raise
        say(f"{error} Tokens are counted with the built-in tokenizer, which makes more of them.", "yellow")
        return replace(
            shaped, model=replace(model, backbone=replace(model.backbone, tokenizer=None))
        ).blueprint()


def _shard_size(experiment: Experiment, devices: int, per_node: int) -> int | None:
    if experiment.trainer.get("strategy") != "fsdp":
        return None
    default = per_node if "devices" in experiment.trainer else min(devices, GPUS_IN_A_NODE)
    size = experiment.shard_size or min(default, devices)
    count_replicas(devices, size)
    return size


def _task_plan(name: str, survey: Survey, workload: Workload, item: int) -> TaskPlan:
    """Averages are over the run's resolutions, and the cache is that of the largest."""
    mixture, task = survey.mixture, survey.mixture.train[name]
    share, samples = survey.steps.weights[name], [e for stage in survey.stages for e in stage[name]]
    epochs = share * mixture.steps * mixture.global_batch_size / task.size if mixture.steps else None
    image_tokens = max(processors[name].tokens_per_image for processors in survey.steps.processors)
    features = task.size * survey.files[name] * image_tokens * workload.architecture.vision.width * item
    cache_gb = 0.0 if workload.vit_trains else features / 1e9
    cached = 0 < cache_gb <= mixture.cache_gigabytes
    unseen = min(1, len(survey.stages) / epochs) if cached and epochs else 1

    def flops(example: Encoded) -> float:
        vision = workload.vision_flops(len(example.frames), example.resolution)
        return unseen * vision + workload.backbone_flops(len(example.tokens), target_lengths([example]))

    return TaskPlan(
        rows=task.size,
        share=share,
        epochs=epochs,
        tokens=fmean(example.size for example in samples),
        flops=fmean(map(flops, samples)),
        cache_gb=cache_gb,
        cached=cached,
        assumed=task.reason if isinstance(task, StandIn) else None,
    )


def _bytes(gigabytes: float) -> str:
    return filesize.decimal(int(gigabytes * 1e9))


def _duration(hours: float) -> str:
    if hours < 2:
        return f"{hours * 60:.1f} minutes"
    return f"{hours:.1f} hours" if hours < 48 else f"{hours / 24:,.1f} days"


def _remedy(memory: dict[str, float]) -> str:
    if memory["activations"] > memory["total"] / 2:
        return "Lower data.micro_batch_tokens, or set activation_checkpointing=true."
    return (
        "Spread it over more devices with trainer.strategy=fsdp and shard_size, or hold less with "
        "optimizer.name=adafactor or lora.rank=16."
    )
