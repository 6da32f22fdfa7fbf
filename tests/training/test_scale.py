"""What a rank holds when the model is larger than any one of them could."""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import save_file

from palix import recipe
from palix.experiment import Experiment
from palix.training import sharding
from palix.training.checkpoint import Checkpoint
from palix.training.optimizers import clip, total_norm
from palix.training.survey import Assumptions, Survey
from tests.training.launching import Job

CPU = torch.device("cpu")


def pretend_to_be(rank, *, of):
    """In a group whose collectives send nothing."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=rank, world_size=of, store=FakeStore())


def step_of_the_papers_model():
    from torch._subclasses.fake_tensor import FakeTensorMode

    pretend_to_be(300, of=512)
    # The built-in tokenizer spares a download. The vocabulary keeps its size.
    overrides = ["data_dir=absent", "model.backbone.tokenizer=null"]
    experiment = Experiment.of(recipe.load("paper/stage1.yaml", overrides))
    module = experiment.module(experiment.blueprint())
    Survey(experiment.mixture, module.blueprint.processor(), experiment.steps, Assumptions())
    [batch] = experiment.mixture.training_steps(300, 512)[0].batches

    net = module.empty_net()
    sharding.shard(net, CPU, experiment.shard_size, torch.bfloat16)
    with FakeTensorMode(allow_non_fake_inputs=True):
        net.to_empty(device=CPU)
        optimizer = module.optimizer.create(net, module.parts)
        with torch.autocast("cpu", torch.bfloat16):
            loss, _ = net(batch)
        loss.backward()
        gradients = [weight.grad for weight in net.parameters() if weight.requires_grad]
        clip(gradients, total_norm(gradients), 1.0)
        optimizer.step()
    return {
        "examples": len(batch.lengths),
        "parameters": sum(weight.numel() for weight in net.parameters()),
        "held": sum(sharding.local(weight).numel() for weight in net.parameters()),
        "stepped": sum(weight.numel() for weight, state in optimizer.state.items() if state["step"] == 1),
    }


def test_palix_55b_takes_a_step_as_one_of_512_ranks():
    [counts] = Job(step_of_the_papers_model).results()
    assert counts["examples"] == 4096 / 512
    assert counts["parameters"] == pytest.approx(55e9, rel=0.03)
    assert counts["stepped"] == pytest.approx(32e9, rel=0.03)
    assert counts["held"] == pytest.approx(counts["parameters"] / 64, rel=0.01)


def resident_bytes(field):
    [line] = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field)]
    return int(line.split()[1]) * 1024


def growth_while_loading(backbone):
    """As a share of the whole model's bytes."""
    pretend_to_be(3, of=16)
    overrides = [f"model.backbone={{name: {backbone}, shape: null}}", "data.train=null", "data.eval=null"]
    blueprint = Experiment.of(recipe.load("stage1.yaml", overrides)).blueprint()
    net = blueprint.empty()
    sharding.shard(net, CPU, 16, torch.float32)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    blueprint.fill(net, CPU)
    return (resident_bytes("VmHWM") - before) / sum(4 * weight.numel() for weight in net.parameters())


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's peak memory from /proc")
def test_a_rank_never_holds_a_pretrained_backbone_whole(tmp_path):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast, T5Config, T5ForConditionalGeneration

    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", "<extra_id_0>")]
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.Unigram(pieces, 2))).save_pretrained(tmp_path)
    with torch.device("meta"):
        t5 = T5ForConditionalGeneration(T5Config(vocab_size=8, d_model=512, d_ff=1024, num_layers=10))
    t5.config.save_pretrained(tmp_path)
    weights = {name: torch.ones(weight.shape) for name, weight in t5.named_parameters()}
    save_file(weights, tmp_path / "model.safetensors")
    [growth] = Job(partial(growth_while_loading, tmp_path)).results()
    assert 1 / 16 < growth < 0.4


def test_any_rows_of_a_checkpoint_can_be_read_alone(finished):
    checkpoint, name = Checkpoint(finished(on="fsdp")), "backbone.encoder.blocks.0.feed_in.weight"
    whole = checkpoint.tensor(name)
    assert whole.shape == checkpoint.shape(name) == (70, 25)
    for rows in (slice(0, 35), slice(24, 48), slice(48, 70), slice(70, 70)):
        assert checkpoint.tensor(name, rows).equal(whole[rows])
