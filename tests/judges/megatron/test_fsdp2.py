"""A run moves between Megatron and an FSDP2 job of transformers, with --like alone."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from families import FAMILIES
from jobs import run_job
from moving import WORDS
from program import convert
from safetensors.torch import load_file
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from training import BATCH, Run
from transformers import AutoConfig, AutoModelForCausalLM


class Fsdp2:
    """With the schedule, the options and the gradients of Megatron's side."""

    def __init__(self, config):
        torch.manual_seed(0)
        self.model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(config))
        fully_shard(self.model, mesh=init_device_mesh("cpu", (2,)))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01, betas=(0.9, 0.95), weight_decay=0)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: 1 - step / 100)

    def train(self, steps):
        for _ in range(steps):
            for parameter in self.model.parameters():
                parameter.grad = (parameter.detach() * (37 + self.scheduler.last_epoch)).frac()
            self.optimizer.step()
            self.scheduler.step()
        return self

    def tree(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optim": optimizer, "scheduler": self.scheduler.state_dict()}

    def save(self, folder):
        dcp.save(self.tree(), checkpoint_id=folder)
        return self

    def load(self, folder):
        dcp.load(tree := self.tree(), checkpoint_id=folder)
        set_state_dict(self.model, self.optimizer, model_state_dict=tree["model"], optim_state_dict=tree["optim"])
        self.scheduler.load_state_dict(tree["scheduler"])
        return self


@pytest.mark.parametrize("family", ["llama", "qwen3_moe", "gpt_oss"])
def test_the_next_step_is_the_same_on_both_sides(family, tmp_path):
    def in_megatron(*words):
        run = Run(*WORDS, *words, model=FAMILIES[family], pp=2)
        if "--load" not in words:
            run.fill().train(2).save()
        run.train(1).save()
        return run.snapshot()["counts"]

    def weights_of(name):
        out = convert(tmp_path / name, tmp_path / f"{name}.hf", "--to", "hf", "--config", config)
        return load_file(out / "model.safetensors")

    run_job(2, in_megatron, "--save", tmp_path / "megatron")
    saved = tmp_path / "megatron/iter_0000002"
    config = convert(saved, tmp_path / "export", "--to", "hf") / "config.json"
    run_job(2, lambda: Fsdp2(config).train(5).save(tmp_path / "five").train(1).save(tmp_path / "six") and None)

    moved = convert(saved, tmp_path / "to-fsdp2", "--like", tmp_path / "five")
    run_job(2, lambda: Fsdp2(config).load(moved).train(1).save(tmp_path / "three") and None)
    torch.testing.assert_close(weights_of("three"), weights_of("megatron"), rtol=0, atol=1e-6)

    moved = convert(tmp_path / "five", tmp_path / "to-megatron", "--like", saved)
    assert run_job(2, in_megatron, "--load", moved, "--save", tmp_path / "on") == (6, 6 * BATCH, 6 * BATCH)
    torch.testing.assert_close(weights_of("on"), weights_of("six"), rtol=0, atol=1e-6)
