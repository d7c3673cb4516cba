"""OLMo's own checkpointers are the judges. They run on CPU here, where FSDP has no streams."""

import os
import shutil

import pytest
import torch
import torch.distributed as dist
from cases import case
from jobs import global_loss, my_batch, run_job
from olmo.checkpoint import FullCheckpointer, TorchLegacyShardedCheckpointer, TorchNewStyleShardedCheckpointer
from olmo.config import TrainConfig
from olmo.model import OLMo
from olmo.optim import build_optimizer
from olmo.safetensors_util import safetensors_file_to_state_dict
from omegaconf import OmegaConf
from program import convert, notes, refusal, report, run
from safetensors.torch import load_file
from torch.distributed.fsdp import FullOptimStateDictConfig, FullStateDictConfig, StateDictType
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from trees import assert_same, moments

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # OLMo is older than that default of torch.load.

LEGACY = case("olmo-legacy/w2-untied-torch21")
WITH_PEERS = [LEGACY, case("olmo-local/w2-untied-torch21"), case("olmo-core/w2-untied")]


def config_of(folder):
    """The test checkpoints are from a later OLMo than the last release, which refuses keys that it does not know."""
    saved = OmegaConf.load(folder / "config.yaml")
    parts = {key: saved[key] for key in ["model", "optimizer", "fsdp"]}
    return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(TrainConfig), parts))


class Run:
    def __init__(self, folder):
        self.config = config_of(folder)
        torch.manual_seed(0)
        model = OLMo(self.config.model)
        wrap = model.get_fsdp_wrap_policy(self.config.fsdp.wrapping_strategy)
        self.model = FSDP(model, auto_wrap_policy=wrap, use_orig_params=True, device_id=torch.device("cpu"))
        self.optimizer = build_optimizer(self.config, self.model)

    def train(self, first_step, steps):
        losses = []
        for step in range(first_step, first_step + steps):
            tokens = my_batch(step, self.config.model.vocab_size)
            loss = torch.nn.functional.cross_entropy(self.model(tokens).logits[:, :-1].transpose(1, 2), tokens[:, 1:])
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            losses.append(global_loss(loss))
        return losses

    def snapshot(self):
        whole = FullStateDictConfig(), FullOptimStateDictConfig(offload_to_cpu=False)
        with FSDP.state_dict_type(self.model, StateDictType.FULL_STATE_DICT, *whole):
            state = FSDP.optim_state_dict(self.model, self.optimizer)["state"]
            weights = {name: value.clone() for name, value in self.model.state_dict().items()}
            return weights, {key: value.clone() for key, value in moments(state).items()}


def restore(checkpointer, folder):
    """Returns the weights and moments, the trainer's state, and the next losses."""
    job = Run(folder)
    trainer = checkpointer(job.config).restore_checkpoint(folder, job.model, job.optimizer)
    return job.snapshot(), trainer, job.train(trainer["global_step"], 2)


def save_midway(checkpointer, folder):
    job = Run(LEGACY.input)
    job.train(0, 2)
    trainer = {"global_step": 2, "world_size": dist.get_world_size(), "rng": {"torch": torch.tensor([dist.get_rank()])}}
    checkpointer(job.config).save_checkpoint(folder, job.model, job.optimizer, trainer)
    return job.snapshot(), job.train(2, 2)


@pytest.mark.parametrize("stored", WITH_PEERS, ids=str)
@pytest.mark.parametrize(
    ("options", "checkpointer"),
    [
        (["--shards", 3], TorchLegacyShardedCheckpointer),
        (["--to", "olmo"], FullCheckpointer),
        (["--to", "olmo", "--safe-tensors"], FullCheckpointer),
    ],
    ids=["legacy", "unsharded", "safetensors"],
)
def test_olmo_restores_our_output_on_3_ranks(stored, options, checkpointer, tmp_path):
    out = convert(stored.input, tmp_path / "step3-unsharded", *options)
    (weights, state), trainer, _ = run_job(3, restore, checkpointer, out)
    stored.assert_model(weights)
    stored.assert_moments(state)
    assert trainer["global_step"] == stored.facts["step"]
    assert "rng" not in trainer and "rng" in notes(out, "dropped")


def test_a_run_saved_on_4_ranks_has_the_same_next_losses_on_6(tmp_path):
    state, losses = run_job(4, save_midway, TorchLegacyShardedCheckpointer, tmp_path / "step2")
    out = convert(tmp_path / "step2", tmp_path / "out", "--shards", 6)
    resumed_state, _, resumed_losses = run_job(6, restore, TorchLegacyShardedCheckpointer, out)
    assert_same(resumed_state, state)
    assert resumed_losses == pytest.approx(losses, rel=1e-5)


def test_torch_new_is_read_and_stays_dcp(tmp_path):
    state, _ = run_job(2, save_midway, TorchNewStyleShardedCheckpointer, tmp_path / "step2")
    out = convert(tmp_path / "step2", tmp_path / "out", "--shards", 3)
    assert "written as dcp" in notes(out)
    assert report("verify", tmp_path / "step2", out)["ok"]
    assert_same(torch.load(out / "train/rank1.pt"), torch.load(tmp_path / "step2/train/rank1.pt"))
    unsharded = convert(out, tmp_path / "step2-unsharded", "--to", "olmo")
    assert_same(run_job(3, restore, FullCheckpointer, unsharded)[0], state)


def test_olmos_own_unsharding_reads_what_we_reshard(tmp_path):
    stored = case("olmo-legacy/w8-empty-shards-torch21")
    out = convert(stored.input, tmp_path / "out", "--shards", 7)
    config = config_of(out)
    model, optimizer, _ = TorchLegacyShardedCheckpointer(config).unshard_checkpoint(out)
    stored.assert_model(model)
    stored.assert_moments(moments(optimizer["state"]))


def test_each_rank_keeps_its_own_rng_at_the_same_size(tmp_path):
    out = convert(convert(LEGACY.input, tmp_path / "whole"), tmp_path / "out", "--to", "olmo-legacy", "--shards", 2)

    def same_rng():
        name = f"rank{dist.get_rank()}.pt"
        assert_same(torch.load(out / name)["rng"], torch.load(LEGACY.input / name)["rng"])

    run_job(2, same_rng)


@pytest.mark.parametrize("stored", WITH_PEERS, ids=str)
def test_compat_writes_what_unshard_wrote(stored, tmp_path):
    run("compat", "olmo-unshard", stored.input, tmp_path)
    peer = stored.folder / "peer/unsharded"
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in peer.iterdir()} | {"reshard.json"}
    for name in ["model.pt", "optim.pt", "train.pt"]:
        assert_same(torch.load(tmp_path / name), {k: v for k, v in torch.load(peer / name).items() if k != "rng"})


def test_compat_writes_olmos_own_safetensors_keys(tmp_path):
    run("compat", "olmo-unshard", LEGACY.input, tmp_path, "--safe-tensors")
    for name in ["model.safetensors", "optim.safetensors"]:
        peer = LEGACY.folder / "peer/unsharded-safetensors" / name
        assert set(load_file(tmp_path / name)) == set(load_file(peer))
        assert_same(safetensors_file_to_state_dict(tmp_path / name), safetensors_file_to_state_dict(peer))


@pytest.mark.parametrize("folder", [path for stored in WITH_PEERS for path in sorted(stored.folder.glob("peer/*"))])
def test_what_unshard_wrote_is_read(folder, tmp_path):
    assert report("inspect", folder)["format"] == "olmo"
    assert report("verify", folder.parents[1] / "input", folder)["ok"]


def test_a_rank_from_another_step_is_refused(tmp_path):
    run_job(2, save_midway, TorchLegacyShardedCheckpointer, tmp_path / "step2")
    shutil.copy(LEGACY.input / "rank1.pt", tmp_path / "step2")
    assert "rank1.pt" in refusal(tmp_path / "step2", tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("olmo-legacy/w8-empty-shards-torch21", ["rank6.pt", "rank7.pt"]),
        ("olmo-local/w4-torch20", ["model/rank1.pt", "model/rank2.pt"]),
    ],
)
def test_swapped_ranks_are_refused(name, files, tmp_path):
    source = case(name).copy_to(tmp_path / "in")
    for to, original in zip(files, reversed(files), strict=True):
        shutil.copyfile(case(name).input / original, source / to)
    assert files[0] in refusal(source, tmp_path / "out")


def test_a_run_folder_stands_for_its_latest_step(tmp_path):
    LEGACY.copy_to(tmp_path / "run/step3")
    (tmp_path / "run/latest").symlink_to("step3")
    LEGACY.assert_export(convert(tmp_path / "run", tmp_path / "out"))
