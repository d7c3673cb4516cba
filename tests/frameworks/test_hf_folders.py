"""Model folders: what is refused, what goes along, and the way into a job."""

import json
import shutil

import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers
from program import convert, notes, refusal, run
from safetensors.torch import load_file, save_file
from tiny_models import assert_equal, assert_loads, load_dcp, save_dcp, stored, tiny_model
from torch.distributed.checkpoint.state_dict import get_state_dict


def saved(name, tmp_path, **settings):
    """The model, and the folder that transformers has saved it in."""
    model_class = getattr(transformers, name)
    return tiny_model(
        model_class, tmp_path / "stock", 0, model_class.config_class(**settings).to_dict()
    ), tmp_path / "stock"


def pickled(state, tmp_path):
    torch.save(dict(state), tmp_path / "in.pt")
    return tmp_path / "in.pt"


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value != "absent"}))


def export(state, config, tmp_path, *words):
    return convert(pickled(state, tmp_path), tmp_path / "out", "--to", "hf", "--config", config, *words)


def refused(state, config, tmp_path):
    return refusal(pickled(state, tmp_path), tmp_path / "out", "--to", "hf", "--config", config)


def test_keep_names_gives_the_layout_in_memory(tmp_path):
    model, stock = saved("MixtralForCausalLM", tmp_path)
    assert_equal(stored(convert(stock, tmp_path / "out", "--to", "hf", "--keep-names")), model.state_dict())


def test_a_wrappers_prefix_is_refused_with_the_option_that_removes_it(tmp_path):
    model, stock = saved("Gemma3ForConditionalGeneration", tmp_path)
    state = {f"policy.{name}": tensor for name, tensor in model.state_dict().items()}
    assert "--rename 'policy.*=*'" in refused(state, stock, tmp_path)
    assert_equal(stored(export(state, stock, tmp_path, "--rename", "policy.*=*")), stored(stock))


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda state: state | {"v_head.weight": torch.ones(1, 48)}, "no place for 'v_head.weight'"),
        (lambda state: state | {"model.norm.weight": torch.ones(0)}, "'model.norm.weight' has the shape [0], not [48]"),
        (lambda state: {name: torch.ones(0) for name in state}, "ZeRO-3"),
        (lambda state: {f"base_model.model.{name[:-6]}lora_A.weight": one for name, one in state.items()}, "LoRA"),
        (
            lambda state: {name: one for name, one in state.items() if name != "lm_head.weight"},
            "lacks 'lm_head.weight'",
        ),
        (lambda state: {name: one[:-1] if "experts" in name else one for name, one in state.items()}, "experts"),
    ],
)
def test_a_misfit_is_refused(spoil, expected, tmp_path):
    model, stock = saved("Qwen3MoeForCausalLM", tmp_path)
    assert expected in refused(spoil(dict(model.state_dict())), stock, tmp_path)


def test_a_folder_that_lacks_an_expert_or_an_untied_head_is_refused(tmp_path):
    _, stock = saved("MixtralForCausalLM", tmp_path)
    edit_config(stock, tie_word_embeddings="absent")
    whole = stored(stock)
    for name in "model.layers.1.block_sparse_moe.experts.5.w3.weight", "lm_head.weight":
        save_file({other: one.clone() for other, one in whole.items() if other != name}, stock / "edited")
        (stock / "edited").replace(stock / "model.safetensors")
        assert f"lacks '{name}'" in refusal(stock, tmp_path / "out", "--to", "hf")


def test_the_config_of_another_class_names_the_one_that_fits(tmp_path):
    model, stock = saved("LlamaForSequenceClassification", tmp_path)
    edit_config(stock, architectures=["LlamaForCausalLM"])
    assert "fit the class LlamaForSequenceClassification" in refused(model.state_dict(), stock, tmp_path)


def test_a_config_with_endless_layers_is_refused_quickly(tmp_path):
    model, stock = saved("MixtralForCausalLM", tmp_path)
    edit_config(stock, num_hidden_layers=2**62, num_local_experts=2**62)
    assert "lacks" in refused(model.state_dict(), stock, tmp_path)


def test_flan_t5_keeps_its_own_head(tmp_path):
    model, stock = saved("T5ForConditionalGeneration", tmp_path)
    state = model.state_dict() | {"lm_head.weight": model.shared.weight + 1}
    assert_equal(stored(export(state, stock, tmp_path)), stored(stock) | {"lm_head.weight": state["lm_head.weight"]})


def test_a_tie_without_checksums_is_proved_by_its_bytes(tmp_path):
    model, stock = saved("GemmaForCausalLM", tmp_path)
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    save_file(state, tmp_path / "in.safetensors")
    words = "--to", "hf", "--config", stock
    assert_equal(stored(convert(tmp_path / "in.safetensors", tmp_path / "out", *words, ranks=2)), stored(stock))
    state["lm_head.weight"][-1, -1] += 1
    save_file(state, tmp_path / "in.safetensors")
    assert "differs from" in refusal(tmp_path / "in.safetensors", tmp_path / "other", *words)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("DeepseekV3ForCausalLM", "bfloat16"),
        ("T5ForConditionalGeneration", "float16"),
        ("T5ForConditionalGeneration", "bfloat16"),
    ],
)
def test_a_cast_spares_what_transformers_keeps_in_float32(name, dtype, tmp_path):
    model, stock = saved(name, tmp_path)
    type(model).from_pretrained(stock, dtype=dtype).save_pretrained(tmp_path / "cast")
    out = export(model.state_dict(), stock, tmp_path, "--dtype", dtype)
    assert_equal(stored(out), stored(tmp_path / "cast"))
    assert json.loads((out / "config.json").read_text())["dtype"] == dtype
    run("verify", tmp_path / "in.pt", out, "--dtype", dtype)


@pytest.mark.parametrize("ranks", [None, 3])
def test_values_that_overflow_are_counted(ranks, tmp_path):
    state = {"calm": torch.tensor([65504.0, torch.inf]), "wild": torch.tensor([1e5, -7e4, torch.inf, 1.0])}
    said = run("convert", pickled(state, tmp_path), tmp_path / "out", "--dtype", "float16", ranks=ranks).stderr
    assert "2 values that overflowed" in said and "'wild'" in said and "calm" not in said
    assert "overflow" not in run("convert", tmp_path / "in.pt", tmp_path / "wide", "--dtype", "bfloat16").stderr


def test_the_config_loses_its_byte_order_mark_and_a_quantisation_that_is_not_there(tmp_path):
    model, stock = saved("LlamaForCausalLM", tmp_path)
    edit_config(stock, quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True})
    (stock / "config.json").write_text("\ufeff" + (stock / "config.json").read_text())
    out = export(model.state_dict(), stock, tmp_path)
    assert "quantization_config" in notes(out, "dropped")
    assert_loads(out, model)


def test_a_quantised_model_keeps_its_tensors_and_its_config(tmp_path):
    _, stock = saved("LlamaForCausalLM", tmp_path)
    state, name = stored(stock), "model.layers.0.mlp.up_proj.weight"
    state |= {name: state[name].to(torch.int8), name + "_scale": torch.ones(1)}
    edit_config(stock, quantization_config={"quant_method": "compressed-tensors"})
    out = export(state, stock / "config.json", tmp_path)
    assert_equal(stored(out), state)
    assert "quantised" in notes(out, "unchecked") and "quantization_config" in (out / "config.json").read_text()


def test_all_but_weights_and_training_state_goes_along(tmp_path):
    model, stock = saved("LlamaForCausalLM", tmp_path)
    wanted = [
        "additional_chat_templates/tool.jinja",
        "source.spm",
        "rotary_helpers.py",
        "README.md",
        "2_Dense/model.safetensors",
    ]
    unwanted = ["original/params.txt", "original/consolidated.00.pth", "tf_model.h5", ".git/HEAD", "trainer_state.json"]
    for name in wanted + unwanted:
        (stock / name).parent.mkdir(exist_ok=True)
        (stock / name).write_text("{}")
    exported = export(model.state_dict(), stock, tmp_path)
    again = convert(stock, tmp_path / "again", "--to", "hf")
    job = convert(again, tmp_path / "job", "--to", "dcp")
    for out in exported, again, convert(job, tmp_path / "back", "--to", "hf"):
        assert [name for name in wanted + unwanted if (out / name).exists()] == wanted


def test_a_folder_with_a_variant_is_read(tmp_path):
    model, stock = saved("LlamaForCausalLM", tmp_path)
    model.save_pretrained(tmp_path / "in", variant="fp16", max_shard_size="50KB")
    assert_equal(stored(convert(tmp_path / "in", tmp_path / "out", "--to", "hf")), stored(stock))


@pytest.mark.parametrize("name", ["MixtralForCausalLM", "Gemma3ForConditionalGeneration"])
def test_a_model_that_the_table_lacks_follows_the_folder_of_its_base(name, tmp_path):
    model, stock = saved(name, tmp_path)
    edit_config(stock, model_type="of_next_year")
    state = dict(model.state_dict())
    out = export(state, stock, tmp_path)
    assert_equal(stored(out), stored(stock))
    assert not notes(out, "unchecked")
    shutil.rmtree(out)
    assert notes(export(state, stock / "config.json", tmp_path), "unchecked").count("of_next_year") == 1
    shutil.rmtree(out)
    del state[next(name for name in state if "v_proj" in name)]
    assert "v_proj" in refused(state, stock, tmp_path)


def test_an_index_without_its_files_still_tells_the_names(tmp_path):
    model, _ = saved("MixtralForCausalLM", tmp_path)
    model.save_pretrained(tmp_path / "base", max_shard_size="100KB")
    edit_config(tmp_path / "base", model_type="of_next_year")
    expected = {name: tensor.clone() for name, tensor in stored(tmp_path / "base").items()}
    for file in (tmp_path / "base").glob("*.safetensors"):
        file.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_equal(stored(export(model.state_dict(), tmp_path / "base", tmp_path)), expected)


def test_a_folder_goes_under_the_wrapper_of_a_job(tmp_path):
    model, stock = saved("MixtralForCausalLM", tmp_path)
    state = {f"net.{name}": tensor for name, tensor in model.state_dict().items()}
    template = save_dcp({name: torch.zeros_like(tensor) for name, tensor in state.items()}, tmp_path / "template")
    assert_equal(load_dcp(convert(stock, tmp_path / "out", "--like", template)), state)


def test_a_template_with_fewer_layers_is_refused(tmp_path):
    model, stock = saved("LlamaForCausalLM", tmp_path)
    template = save_dcp(
        {name: one for name, one in model.state_dict().items() if ".1." not in name}, tmp_path / "template"
    )
    assert "only the source has 'model.layers.1." in refusal(stock, tmp_path / "out", "--like", template)


def test_a_template_folder_of_two_dtypes_keeps_both(tmp_path):
    model, stock = saved("DeepseekV3ForCausalLM", tmp_path, first_k_dense_replace=0)
    cast = type(model).from_pretrained(stock, dtype="bfloat16")
    cast.save_pretrained(tmp_path / "template")
    out = convert(save_dcp(cast.state_dict(), tmp_path / "job"), tmp_path / "out", "--like", tmp_path / "template")
    assert_equal(stored(out), stored(tmp_path / "template"))


def test_moments_are_stacked_with_their_weights(tmp_path):
    """The source is a job that has a module for each expert, as transformers 4 has."""
    model, stock = saved("Qwen3MoeForCausalLM", tmp_path)
    weights = {name: torch.nn.Parameter(one.clone()) for name, one in load_file(stock / "model.safetensors").items()}
    optimizers = torch.optim.AdamW(weights.items()), torch.optim.AdamW(model.parameters())
    for optimizer, parameters in zip(optimizers, (weights.values(), model.parameters()), strict=True):
        sum((parameter**2).sum() for parameter in parameters).backward()
        optimizer.step()
    source = pickled(
        {"model": {name: one.data for name, one in weights.items()}, "optim": optimizers[0].state_dict()}, tmp_path
    )
    expected = dict(zip(("model", "optim"), get_state_dict(model, optimizers[1]), strict=True))
    fresh = type(model)(model.config)
    found = dict(zip(("model", "optim"), get_state_dict(fresh, torch.optim.AdamW(fresh.parameters())), strict=True))
    dcp.save(found, checkpoint_id=tmp_path / "template", no_dist=True)
    out = convert(source, tmp_path / "out", "--like", tmp_path / "template", "--config", stock)
    dcp.load(found, checkpoint_id=out, no_dist=True)
    torch.testing.assert_close(found["model"], expected["model"])
    torch.testing.assert_close(found["optim"]["state"], expected["optim"]["state"])


def test_a_tied_template_does_not_swallow_a_head_of_its_own(tmp_path):
    model, stock = saved("LlamaForCausalLM", tmp_path)
    template = pickled(model.state_dict() | {"lm_head.weight": model.model.embed_tokens.weight.data}, tmp_path)
    assert "which the template ties it to" in refusal(stock, tmp_path / "out", "--like", template)


def test_a_classifier_needs_a_config_with_its_labels(tmp_path):
    model, stock = saved("BertForSequenceClassification", tmp_path, num_labels=3)
    edit_config(stock, architectures=["BertModel"], id2label="absent", label2id="absent")
    assert "fit the class BertFor" in refused(model.state_dict(), stock / "config.json", tmp_path)


def test_a_release_of_a_base_model_under_the_name_of_another_class_is_accepted(tmp_path):
    model, stock = saved("MPNetModel", tmp_path)
    edit_config(stock, architectures=["MPNetForMaskedLM"])
    assert_equal(stored(convert(stock, tmp_path / "again", "--to", "hf")), stored(stock))
    assert_equal(stored(export(model.state_dict(), stock, tmp_path)), stored(stock))


def test_another_decoder_may_need_no_projection(tmp_path):
    decoder = {"model_type": "trocr", "d_model": 32, "cross_attention_hidden_size": 48}
    model, stock = saved("VisionEncoderDecoderModel", tmp_path, encoder={"model_type": "vit"}, decoder=decoder)
    assert_equal(stored(export(model.state_dict(), stock / "config.json", tmp_path)), stored(stock))


def test_a_quantised_model_must_have_each_module_and_fits_no_plain_job(tmp_path):
    model, stock = saved("LlamaForCausalLM", tmp_path)
    state, name = dict(model.state_dict()), "model.layers.0.mlp.up_proj.weight"
    template = save_dcp(state, tmp_path / "template")
    state |= {name: state[name].to(torch.float8_e4m3fn), name + "_scale_inv": torch.ones(1)}
    edit_config(stock, quantization_config={"quant_method": "fp8"})
    out = export(state, stock / "config.json", tmp_path)
    assert "lacks 'lm_head.weight'" in refusal(out, tmp_path / "other", "--to", "hf", "--exclude", "lm_head.*")
    assert "is quantised" in refusal(out, tmp_path / "other", "--like", template, "--exclude", "*_inv")


def test_a_type_that_a_later_release_has_changed_is_left_unchecked(tmp_path):
    model, stock = saved("LongcatFlashForCausalLM", tmp_path)
    edit_config(stock, transformers_version="5.27.1")
    assert "longcat_flash" in notes(export(model.state_dict(), stock / "config.json", tmp_path), "unchecked")
