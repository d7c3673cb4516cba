"""Every class for language, vision and language, and sequences, under sizes and flags that did not make the table."""

import logging
import sys

import pytest
import transformers
from program import ROOT, refusal
from tiny_models import UnusableError, hold_against, save_dcp, tiny_model
from transformers.models.auto import modeling_auto

sys.path.append(str(ROOT / "scripts"))
from architectures.configs import default_settings

logging.disable(logging.CRITICAL)
transformers.logging.disable_progress_bar()

TASKS = ["CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "MASKED_LM"]
CLASSES = sorted(
    {name for task in TASKS for name in getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES").values()}
)
UNSUPPORTED = {"Ernie4_5_VLMoeForConditionalGeneration", "InklingForConditionalGeneration"}
LEAST_USABLE = 250


def judge(name, seed, folder):
    try:
        model_class = getattr(transformers, name)
        defaults = default_settings(model_class.config_class)
    except Exception as error:  # It needs a library, or a part that it has no default for.
        raise UnusableError from error
    model = tiny_model(model_class, folder / "stock", seed, defaults)
    if name in UNSUPPORTED:
        source = save_dcp(model.state_dict(), folder / "job")
        assert f"{name}, which is unsupported" in refusal(
            source, folder / "out", "--to", "hf", "--config", folder / "stock/config.json"
        )
    else:
        hold_against(model, folder / "stock", folder, seed)


@pytest.mark.parametrize("seed", [1, 2])
def test_all_that_transformers_can_build_tiny_go_both_ways(seed, tmp_path):
    failures, usable = [], 0
    for name in CLASSES:
        try:
            judge(name, seed, tmp_path / name)
        except UnusableError:
            continue
        except AssertionError as error:
            failures.append(f"{name}: {' '.join(str(error).split())[:400]}")
        usable += 1
    print(f"{usable} of {len(CLASSES)} classes could be built")
    assert not failures, "\n".join(failures)
    assert usable >= LEAST_USABLE
