"""SageMaker's library cannot run here, so every input is constructed. transformers judges the output."""

import shutil

import pytest
import torch
from cases import case
from program import convert, notes, refusal, report, run
from safetensors.torch import load_file
from smp_partials import save_partials
from transformers import AutoModelForCausalLM, GPT2Config
from trees import assert_same

TOKENS = torch.tensor([[5, 17, 3, 40, 22]])
TWO_BY_TWO = case("smp/gpt2-pp2-tp2-old")


def logits_of_export(source, tmp_path):
    return AutoModelForCausalLM.from_pretrained(convert(source, tmp_path / "out", "--to", "hf")).eval()(TOKENS).logits


def test_a_pretrained_gpt2_cut_at_pp_2_and_tp_3_gives_identical_logits(tmp_path):
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    save_partials(model, tmp_path / "in", stages=2, ranks=3)
    assert_same(logits_of_export(tmp_path / "in", tmp_path), model(TOKENS).logits)


@pytest.mark.parametrize("optimize", ["speed", "memory"])
def test_both_modes_merge_with_remainders_from_nested_dicts(optimize, tmp_path):
    model = AutoModelForCausalLM.from_config(
        GPT2Config(vocab_size=41, n_embd=20, n_head=5, n_inner=23, n_layer=3)
    ).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    save_partials(model, tmp_path / "in", stages=2, ranks=3, optimize=optimize, nested=True)
    assert_same(logits_of_export(tmp_path / "in", tmp_path), model(TOKENS).logits)


def test_without_a_config_the_names_stay_smps_and_the_full_file_says_so(tmp_path):
    (TWO_BY_TWO.copy_to(tmp_path / "in") / "config.json").unlink()
    full = torch.load(convert(tmp_path / "in", tmp_path / "out", "--to", "smp") / "fullmodel.pt")
    assert_same(
        dict(full), load_file(TWO_BY_TWO.folder / "expected/model_smp_names.safetensors") | {"_smp_is_partial": False}
    )


def test_masks_are_left_out_of_a_hugging_face_folder(tmp_path):
    out = convert(case("smp/gpt2-pp3-tp1-old").input, tmp_path / "out", "--to", "hf")
    assert not [name for name in load_file(out / "model.safetensors") if name.endswith((".attn.bias", "masked_bias"))]


def test_inspect_shows_the_rules():
    rules = {tensor["name"]: tensor["rule"] for tensor in report("inspect", TWO_BY_TWO.input)["tensors"]}
    assert rules["transformer.h.0.mlp.c_proj.bias"].startswith("smp: *output.dense2.bias, smp-gpt2: ")


def test_sharded_optimizer_state_is_explained_and_the_model_offered(tmp_path):
    source = TWO_BY_TWO.copy_to(tmp_path / "in")
    for path in list(source.glob("optimizer*")):
        shutil.copy(path, f"{path}_1")
        path.rename(f"{path}_0")
    assert "shard_optimizer_state" in refusal(source, tmp_path / "out")
    assert "shard_optimizer_state" in run("inspect", source).stderr
    TWO_BY_TWO.assert_model(load_file(convert(source, tmp_path / "out", "--only", "model") / "model.safetensors"))


def test_sharded_data_parallelism(tmp_path):
    weights = {"a.weight": torch.randn(3, 3), "a.bias": torch.randn(3)}
    folder = tmp_path / "in/step_partial"
    folder.mkdir(parents=True)
    (tmp_path / "in/newest").write_text("old_partial\nstep_partial\n")
    for rank in range(2):
        flat = torch.cat([torch.cat([w.flatten(), torch.zeros(1)]).chunk(2)[rank] for w in weights.values()])
        inner = {"state": {0: {"step": 4, "exp_avg": flat * 2}}, "param_groups": [{"lr": 0.1, "params": [0]}]}
        torch.save(
            {"partition_count": 2, "fp32_flat_groups": [flat], "optimizer_state_dict": inner, "_smp_zero2d": True},
            folder / f"optimizer_{rank}.pt",
        )
        module = {name: torch.ones(1) for name in [*weights, "tied.weight"]} | {"scale": torch.tensor(7.0)}
        torch.save({"module": module, "shard_size": 2, "_smp_zero2d": True}, folder / f"model_{rank}.pt")
    assert "param_shapes" in refusal(tmp_path / "in", tmp_path / "out")
    shapes = [{f"module.{name}": value.shape for name, value in weights.items()}]
    torch.save({"param_shapes": shapes, "buffer_names": ["scale"]}, folder / "user_content.pt")
    out = convert(tmp_path / "in", tmp_path / "out", "--to", "torch")
    assert_same(dict(torch.load(out / "model.pt")), weights | {"scale": torch.tensor(7.0)})
    assert_same(torch.load(out / "optimizer.pt")["state"]["a.bias"], {"step": 4, "exp_avg": weights["a.bias"] * 2})
    assert "tied.weight" in notes(out, "dropped")


def test_version_2_folders_merge_by_rules(tmp_path):
    import torch.distributed.checkpoint as dcp

    weight = torch.randn(4, 6)
    for rank, part in enumerate(weight.chunk(2, 1)):
        dcp.save({"model": {"w": part.contiguous()}}, checkpoint_id=tmp_path / f"in/tp{rank}_ep0")
    (tmp_path / "rules.json").write_text('{"version": 1, "rules": [{"match": "w", "split": 1}]}')
    assert_same(
        load_file(convert(tmp_path / "in", tmp_path / "out", "--rules", tmp_path / "rules.json") / "model.safetensors"),
        {"w": weight},
    )
