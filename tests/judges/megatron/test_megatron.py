"""megatron.training saves, and loads what reshard makes of it."""

import pytest
import torch
import torch.distributed as dist
from jobs import run_job
from program import convert
from training import LEGACY, RESHARDABLE, TOKENS, Run, trained
from transformers import AutoModelForCausalLM
from trees import assert_same


@pytest.mark.parametrize("form", [RESHARDABLE, LEGACY], ids=["torch_dist", "legacy"])
def test_a_job_with_stages_goes_on_from_one_with_tensor_parallelism(form, tmp_path):
    def own_file():
        return tmp_path / f"truth{dist.get_rank()}.pt"

    def resume():
        run = Run("--bf16", *RESHARDABLE, "--load", out, pp=2)
        assert_same(run.train(1).snapshot(), torch.load(own_file()))

    run_job(2, lambda: torch.save(trained("--bf16", pp=2).train(1).snapshot(), own_file()))
    run_job(2, lambda: trained("--bf16", *form, "--save", tmp_path / "in", tp=2).save())
    out = convert(tmp_path / "in", tmp_path / "out", "--layout", "dist", "--tp", 1, "--pp", 2)
    run_job(2, resume)


def test_the_export_gives_the_logits_of_the_job(tmp_path):
    def save():
        run = trained(*RESHARDABLE, "--save", tmp_path / "in")
        run.save()
        return run.logits()

    logits = run_job(1, save)
    model = AutoModelForCausalLM.from_pretrained(convert(tmp_path / "in", tmp_path / "out", "--to", "hf"))
    torch.testing.assert_close(model(TOKENS).logits, logits)
