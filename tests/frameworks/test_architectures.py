"""A class of each kind goes both ways. The judge `transformers` does the same for all of them."""

import subprocess

import pytest
import transformers
from program import ROOT, contents
from tiny_models import hold_against, tiny_model

KINDS = {
    "MixtralForCausalLM": "experts, under another name",
    "DeepseekV3ForCausalLM": "dense layers before those with experts",
    "NemotronHForCausalLM": "kinds of layers from a list, and experts without a gate",
    "GraniteMoeForCausalLM": "experts that are stacked on disk too",
    "GPTNeoXForCausalLM": "a head of another name",
    "LongcatFlashForCausalLM": "two layers in each block",
    "HrmTextForCausalLM": "tensors that are joined for the disk",
    "Kimi_K25ForConditionalGeneration": "those, in another rotary order",
    "Gemma3ForConditionalGeneration": "towers that move",
    "Qwen2_5_VLForConditionalGeneration": "a text model that moves to the top",
    "BartForConditionalGeneration": "four names of one weight",
    "T5ForConditionalGeneration": "ties whatever the config says",
    "WhisperForConditionalGeneration": "a tied head of another name",
    "MarianMTModel": "positions that are never saved",
    "BertForMaskedLM": "a tied bias",
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", KINDS)
def test_a_class_goes_both_ways(name, seed, tmp_path):
    hold_against(tiny_model(getattr(transformers, name), tmp_path / "stock", seed), tmp_path / "stock", tmp_path, seed)


@pytest.mark.parametrize("text", ["qwen2", "mixtral", "gpt_neox"])
def test_the_config_chooses_the_towers(text, tmp_path):
    towers = {"text_config": {"model_type": text}, "vision_config": {"model_type": "siglip_vision_model"}}
    model_class = transformers.LlavaForConditionalGeneration
    model = tiny_model(model_class, tmp_path / "stock", 0, transformers.LlavaConfig(**towers).to_dict())
    hold_against(model, tmp_path / "stock", tmp_path, 0)


def test_a_sample_of_the_table_is_what_its_script_makes(tmp_path):
    types = ["qwen3_moe", "whisper"]
    subprocess.run([ROOT / "scripts/make-architectures", "--into", tmp_path, *types], check=True)
    assert contents(tmp_path) == {
        f"{one}.json": (ROOT / f"src/family/architectures/{one}.json").read_bytes() for one in types
    }
