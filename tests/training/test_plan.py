"""Plans, against what PyTorch counts and what runs then hold."""

import json
import subprocess
import sys

import pytest
import torch
from PIL import Image
from pytest import approx
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.flop_counter import FlopCounterMode

from palix import plan as command
from palix import recipe
from palix.data.collation import collate
from palix.errors import PalixError
from palix.experiment import Experiment
from palix.planning import plan
from palix.records import Example
from palix.training.costs import Workload, known_device
from palix.training.memory import Footprint
from palix.training.survey import Assumptions
from tests.training.probes import seen
from tests.training.runs import HERE

MIXED = str(HERE / "mixed.yaml")
PAPER = ("paper/stage1.yaml", "model.backbone.tokenizer=/no/such/folder", "--device", "h100")


def planned(capsys, *arguments):
    command.main([*arguments, "--json"])
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def trainee():
    """A network whose ViT trains, its shapes, and a batch of captioned images."""
    shapes = (
        "model.backbone.shape={width: 64, head_width: 32, hidden_width: 128}",
        "parts.vision.frozen=false",
    )
    experiment = Experiment.of(recipe.load(MIXED, [*shapes, "model.vision.resolution=48"]))
    blueprint = experiment.blueprint()
    image = Example(prompt="a " * 27, targets=["red " * 15] * 2, images=[Image.new("RGB", (8, 8))])
    net = experiment.module(blueprint).empty_net()
    blueprint.fill(net, torch.device("cpu"))
    return net, blueprint.architecture, [blueprint.processor().encode(image)] * 16


def test_flops_are_those_that_pytorch_counts(trainee):
    net, architecture, examples = trainee
    with FlopCounterMode(display=False) as counter:
        net(collate(examples))[0].backward()
    assert Workload.of(net, architecture).flops(collate(examples)) == approx(
        counter.get_total_flops(), rel=0.08
    )


@pytest.mark.parametrize("item", [2, 4])
def test_activations_are_those_that_autograd_keeps(trainee, item):
    net, architecture, examples = trainee
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with saved_tensors_hooks(keep, lambda tensor: tensor), torch.autocast("cpu", enabled=item == 2):
        _graph = net(collate(examples))
    for weight in net.parameters():
        kept.pop(weight.data_ptr(), None)
    options = {"optimizer": "adamw", "recompute": False, "processes": 1, "shard_size": None}
    footprint = Footprint(net=net, architecture=architecture, device="cpu", item=item, **options)
    assert footprint.activations(examples) == approx(sum(kept.values()), rel=0.15)


@pytest.mark.parametrize("on", ["one", "fsdp"])
def test_weights_gradients_and_moments_are_those_that_a_run_holds(finished, on):
    sharded = on == "fsdp"
    memory = plan(MIXED, ["trainer.strategy=fsdp"] * sharded, devices=1 + sharded).memory_gb
    held = memory["weights"] + memory["gradients"] + memory["optimizer"]
    assert 1e9 * held == approx(seen(finished(on=on), 6)["tensor_bytes"], rel=0.04)


def test_sizes_come_from_the_data_where_there_is_any():
    tasks = plan(MIXED, ["trainer.max_steps=100", "data.train.text.weight=2"], kind="l4").tasks
    assert {name: task.epochs for name, task in tasks.items()} == approx(
        {"text": 6, "episodes": 3, "video": 3}
    )
    assert not any(task.assumed for task in tasks.values())


def test_sizes_are_assumed_where_there_is_none(tmp_path):
    absent = (f"data.train.episodes.source={tmp_path}/absent.csv", "data.train.episodes.shots=null")
    overrides, sizes = (*absent, "trainer.max_steps=1000"), Assumptions({"episodes": 500}, 10, 20)
    cached = plan(MIXED, overrides, kind="l4", assumptions=sizes)
    task = cached.tasks["episodes"]
    assert "absent.csv does not exist" in task.assumed
    assert (task.rows, task.epochs, task.tokens) == approx((500, 4, 4 + 10 + 20))
    assert cached.cache_gb * 1e9 == approx(500 * 4 * 20 * 4)

    uncached = plan(MIXED, (*overrides, "data.cache_gigabytes=0"), kind="l4", assumptions=sizes)
    assert uncached.cache_gb == 0
    assert uncached.flops_per_step > cached.flops_per_step


def test_the_papers_first_stage_is_planned_without_its_data(capsys):
    stage = planned(capsys, *PAPER, "--rows", "400000000", "--utilisation", "0.5")
    assert stage["parameters"] == approx(55e9, rel=0.03)
    assert (stage["devices"], stage["shard_size"], stage["fits"]) == (512, 64, True)
    assert {task["rows"] for task in stage["tasks"].values()} == {400_000_000}
    assert stage["hours"] * 3600 == approx(537_000 * stage["flops_per_step"] / (512 * 989e12 * 0.5))


def test_a_run_that_will_not_fit_is_told_so(capsys):
    command.main([*PAPER, "--devices", "8", "shard_size=8", "optimizer.name=adamw"])
    told = " ".join(capsys.readouterr().err.split())
    assert "This run will not fit" in told
    assert "* Assumed" in told


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "abacus"}, "Choose from: cpu, b200"),
        ({"devices": 7}, "too small for 7 processes"),
        ({"assumptions": Assumptions({"txet": 5})}, "no task txet"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(PalixError, match=message):
        plan(MIXED, **options)


def test_devices_are_known_by_the_names_that_cuda_reports():
    names = ("NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA A100-SXM4-40GB", "NVIDIA L40S")
    assert [known_device(name)[:2] for name in names] == [
        (80, 989e12),
        (80, 756e12),
        (40, 312e12),
        (48, 362e12),
    ]
    assert known_device("Tesla K80") is None


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "palix", "plan", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--prompt-tokens" in shown.stdout
    assert "torch" not in shown.stderr
