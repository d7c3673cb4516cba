"""DeepSpeed goes on from our files with Muon and with experts, and AutoTP's files need no rules."""

import fsdp2
import pytest
import torch
import zero
from experts import BATCH, with_experts
from jobs import run_job
from program import convert, refusal, run
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM
from trees import assert_same


def with_muon(settings, folder, resumes):
    settings = BATCH | settings | {"optimizer": {"type": "muon", "params": {"lr": 0.02}}}
    model = fsdp2.llama(int(resumes))
    engine = zero.deepspeed.initialize(model=model, model_parameters=model.parameters(), config=settings)[0]
    job = zero.Run(settings, engine=engine)
    if resumes:
        engine.load_checkpoint(folder)
    else:
        job.train(3)
        engine.save_checkpoint(folder)
    return job.train(3)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_muon_goes_on_at_other_sizes(stage, tmp_path):
    settings = zero.config(stage, reduce_scatter=False)
    losses = run_job(3, with_muon, settings, tmp_path / "in", False)
    for world in 4, 2:
        out = convert(tmp_path / "in", tmp_path / f"on{world}", "--shards", world)
        # Muon orthogonalises in 16 bits, so the order of a sum shows.
        assert run_job(world, with_muon, settings, out, True) == pytest.approx(losses, abs=5e-4)


def assert_goes_on(found, truth):
    assert_same(found["weights"], truth["weights"])
    assert found["losses"] == pytest.approx(truth["losses"], rel=1e-4)


@pytest.mark.parametrize(
    "settings", [zero.config(1), zero.config(2) | {"use_data_before_expert_parallelism": True}], ids=["1", "data first"]
)
def test_experts_go_on_at_other_sizes(settings, tmp_path):
    truth = run_job(4, with_experts, settings, 2, tmp_path / "in", False)
    for world, degree in (6, 2), (4, 4), (2, 1):
        out = convert(tmp_path / "in", tmp_path / f"on{world}", "--shards", world, "--ep", degree)
        run("verify", tmp_path / "in", out, "--only", "model")
        assert_goes_on(run_job(world, with_experts, settings, degree, out, True), truth)
    assert "these do: 1, 2, 4" in refusal(tmp_path / "in", tmp_path / "odd", "--shards", 3, "--ep", 3, status=2)


def test_a_template_gives_the_experts_another_size_and_stage(tmp_path):
    truth = run_job(2, with_experts, zero.config(1), 2, tmp_path / "in", False)
    run_job(4, with_experts, zero.config(2), 4, tmp_path / "template", False, 20)
    out = convert(tmp_path / "in", tmp_path / "out", "--like", tmp_path / "template")
    assert_goes_on(run_job(4, with_experts, zero.config(2), 4, out, True), truth)


def save_with_autotp(new_model, partition, folder):
    """Returns the weights from before they were cut."""
    model = new_model()
    whole = {name: value.clone() for name, value in model.state_dict().items()}
    settings = BATCH | zero.config(1) | {"tensor_parallel": {"autotp_size": 2} | partition}
    optimizer = {"optimizer": {"type": "AdamW", "params": {"lr": 0.0, "torch_adam": True}}}
    engine = zero.deepspeed.initialize(model=model, model_parameters=model.parameters(), config=settings | optimizer)[0]
    tokens = torch.arange(12).reshape(2, 6)
    engine.backward(engine(tokens, labels=tokens).loss)
    engine.step()
    engine.save_checkpoint(folder)
    return whole


FUSED = [
    {"patterns": [r".*\.gate_up_proj\.weight$"], "partition_type": "column", "shape": [2, -1], "partition_dim": 0},
    {"patterns": [r".*\.down_proj\.weight$"], "partition_type": "row"},
]


@pytest.mark.parametrize(
    ("family", "partition"),
    [("llama", {}), ("phi3", {"partition_config": {"use_default_specs": False, "layer_specs": FUSED}})],
    ids=["plain", "fused"],
)
def test_autotp_is_joined_as_it_has_recorded_and_keeps_its_stage(family, partition, tmp_path):
    def new_model():
        torch.manual_seed(0)
        sizes = {"vocab_size": 30, "hidden_size": 16, "intermediate_size": 12, "num_hidden_layers": 1}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0, "eos_token_id": 2}
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes, **heads))

    whole = run_job(2, save_with_autotp, new_model, partition, tmp_path / "in")
    assert_same(load_file(convert(tmp_path / "in", tmp_path / "out") / "model.safetensors"), whole)
    (file,) = convert(tmp_path / "in", tmp_path / "zero", "--shards", 3).glob("*/*rank_0_*optim_states.pt")
    assert torch.load(file, weights_only=False)["optimizer_state_dict"]["zero_stage"] == 1
