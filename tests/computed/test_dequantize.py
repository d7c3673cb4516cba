"""--dequantize against the functions that transformers dequantises with. The peft judge holds it to from_pretrained."""

import json

import pytest
import torch
from computed import all_codes, assert_same_or_nan, config_of, folder_with, in_fp8, in_mxfp4, new_model, saved
from program import convert, manifest_of, notes, refusal, run
from safetensors.torch import load_file
from tiny_models import stored
from transformers import AutoModelForCausalLM
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from trees import assert_same

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
E4M3 = torch.float8_e4m3fn
each_dtype = pytest.mark.parametrize("dtype", DTYPES)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def quantised(tmp_path, tensors, method="fp8", **settings):
    return folder_with(tmp_path / "in", tensors, {"quantization_config": {"quant_method": method} | settings})


def dequantised(source, dtype):
    return stored(convert(source, source.parent / "out", "--to", "safetensors", "--dequantize", "--dtype", dtype))


def by_transformers(codes, scales, dtype, block=None):
    """It divides the shapes, so short blocks are filled up for it."""
    rows, columns = codes.shape[-2:]
    if block:
        codes = torch.nn.functional.pad(codes.view(torch.uint8), (0, -columns % block[1], 0, -rows % block[0])).view(
            codes.dtype
        )
    plain = Fp8Dequantize(None)._dequantize_one(codes, scales, DTYPES[dtype])
    return plain[..., :rows, :columns] if block else plain


@each_dtype
@pytest.mark.parametrize("kind", [E4M3, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz], ids=str)
@pytest.mark.parametrize(("shape", "block"), [((576, 1411), (128, 128)), ((3, 37, 2050), (5, 7)), ((9, 65), (4, 1))])
def test_every_8_bit_code_under_random_scales_with_short_last_blocks(tmp_path, kind, dtype, shape, block):
    codes = all_codes(*shape, dtype=kind)
    grid = (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))
    scales = torch.randn(grid) * 2.0 ** torch.randint(-140, 120, grid)
    found = dequantised(quantised(tmp_path, {"w": codes, "w_scale_inv": scales}, weight_block_size=block), dtype)
    assert list(found) == ["w"]
    assert_same_or_nan(found["w"], by_transformers(codes, scales, dtype, block))


@pytest.mark.parametrize(
    ("method", "name", "shape", "kind"),
    [
        ("fbgemm_fp8", "m.weight_scale", (40, 1), torch.float32),
        ("fp8", "m.weight_scale", (40,), torch.bfloat16),
        ("fp8", "m.weight_scale", (1,), torch.float16),
        ("fp8", "m.weight_scale_inv", (), torch.float32),
    ],
)
def test_row_and_tensor_scales(tmp_path, method, name, shape, kind):
    codes, scales = all_codes(40, 33, dtype=E4M3), torch.rand(shape).to(kind)
    tensors = {"m.weight": codes, name: scales, "m.input_scale": torch.ones(()), "m.bias": torch.ones(40)}
    found = dequantised(quantised(tmp_path, tensors, method), "bf16")
    assert set(found) == {"m.weight", "m.bias"} and "m.input_scale" in notes(tmp_path / "out", "dropped")
    assert_same_or_nan(found["m.weight"], by_transformers(codes, scales.reshape(-1, 1), "bf16"))


@pytest.mark.parametrize("kind", [torch.uint8, torch.float8_e8m0fnu], ids=str)
@pytest.mark.parametrize("codes", [E4M3, torch.int8], ids=str)
def test_scales_that_are_exponents_for_8_bits_and_for_two_values_in_a_byte(tmp_path, kind, codes):
    weight = all_codes(300, 2080, dtype=codes)
    scales = all_codes(*((300, 130) if codes == torch.int8 else (75, 65)), dtype=kind)
    source = quantised(tmp_path, {"m.weight": weight, "m.scale": scales}, weight_block_size=[4, 32])
    assert_same_or_nan(dequantised(source, "bf16")["m.weight"], by_transformers(weight, scales, "bf16"))


@each_dtype
@pytest.mark.parametrize("exponents", [range(255), range(2, 253)], ids=str)
def test_every_4_bit_code_under_every_scale(tmp_path, dtype, exponents):
    """255 is no scale in the standard, and torch's releases differ in what they make of it."""
    blocks, scales = in_mxfp4(3, 416, 1001, exponents)
    found = dequantised(quantised(tmp_path, {"e_blocks": blocks, "e_scales": scales}, "mxfp4"), dtype)
    assert list(found) == ["e"]
    assert_same_or_nan(found["e"], convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).to(DTYPES[dtype]))


@pytest.fixture
def deepseek(tmp_path):
    plain = saved(new_model("deepseek_v3"), tmp_path / "plain")
    tensors, settings = in_fp8(stored(plain))
    tensors["model.layers.1.mlp.gate.e_score_correction_bias"] = torch.tensor([7.0134, 7.0048, 7.0095, 7.0])
    return folder_with(tmp_path / "fp8", tensors, config_of(plain) | settings)


def test_a_model_folder_loads_as_a_plain_one_and_its_manifest_says_what_was_done(deepseek, tmp_path):
    out = convert(deepseek, tmp_path / "out", "--dequantize")
    model, problems = AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not any(problems.values()) and model.dtype == torch.bfloat16
    assert config_of(out) == config_of(tmp_path / "plain")
    assert len(model.model.layers[1].mlp.gate.e_score_correction_bias.unique()) == 4
    assert json.loads(manifest_of(out).read_text())["options"]["computed"]["dequantize"]
    run("verify", deepseek, out, "--dequantize")
    run("verify", deepseek, out, status=1)


@pytest.mark.parametrize("target", [("megatron", "--tp", 2, "--ep", 2), ("dcp", "--shards", 3), ("torch",)], ids=str)
def test_one_pass_into_any_format_gives_what_two_do(deepseek, tmp_path, target):
    direct = convert(deepseek, tmp_path / "direct", "--dequantize", "--dtype", "bf16", "--to", *target)
    run("verify", deepseek, direct, "--dequantize")
    between = convert(deepseek, tmp_path / "between", "--dequantize", "--dtype", "bf16", "--to", "hf")
    run("verify", direct, convert(between, tmp_path / "second", "--to", *target))
    assert_same(stored(convert(direct, tmp_path / "back", "--to", "hf")), stored(between))


def test_the_config_keeps_a_number_that_json_lacks(tmp_path):
    tensors, settings = in_fp8({"a_proj.weight": torch.zeros(8, 8)})
    source = folder_with(tmp_path / "in", tensors, settings | {"limit": [0.0, float("inf")]})
    assert config_of(convert(source, tmp_path / "out", "--dequantize", "--to", "torch")) == {"limit": [0, float("inf")]}


def test_a_plain_model_stays_as_it_is(tmp_path):
    source = saved(new_model(), tmp_path / "in")
    out = convert(source, tmp_path / "out", "--dequantize")
    assert_same(load_file(out / "model.safetensors"), stored(source))
    assert "not quantised" in notes(out)


W, S = torch.zeros(16, 16).to(E4M3), torch.ones(2, 2)
BLOCKS, EXPONENTS = torch.zeros(1, 2, 1, 16, dtype=torch.uint8), torch.zeros(1, 2, 1, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("method", "tensors", "words"),
    [
        ("fp8", {"m.weight": W}, "no 'm.weight_scale_inv'"),
        ("fp8", {"m.weight": W, "m.weight_scale_inv": torch.ones(4, 4)}, "shape [2, 2]"),
        ("fp8", {"m.weight": W.bfloat16(), "m.weight_scale_inv": S}, "original model"),
        ("fp8", {"m.weight_scale_inv": S}, "no weight"),
        ("fp8", {"m.weight": W, "m.weight_scale_inv": S, "m.weight_zero_point": S + 1}, "m.weight_zero_point"),
        ("fp8", {"e_blocks": BLOCKS, "e_scales": EXPONENTS}, "e_blocks"),
        ("mxfp4", {"e_blocks": BLOCKS}, "no 'e_scales'"),
        ("mxfp4", {"e_blocks": BLOCKS, "e_scales": EXPONENTS[0]}, "shape [1, 2, 1]"),
        *((name, {"m.weight": W, "m.weight_scale": S}, name) for name in ("gptq", "compressed-tensors", "modelopt")),
    ],
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, method, tensors, words):
    source = quantised(tmp_path, tensors, method, weight_block_size=[8, 8])
    assert words in refusal(source, tmp_path / "out", "--dequantize", "--to", "torch")


def test_scales_mean_nothing_without_a_config(tmp_path):
    source = quantised(tmp_path, {"m.weight": W, "m.weight_scale_inv": S}, weight_block_size=[8, 8])
    config = (source / "config.json").rename(tmp_path / "config.json")
    assert "--config" in refusal(source, tmp_path / "out", "--dequantize")
    convert(source, tmp_path / "out", "--dequantize", "--config", config, "--to", "torch")
