"""Megatron's optimizers with today's modules, and the layouts of Megatron-Bridge, NeMo 2 and Megatron's FSDP."""

import shutil

import pytest
import torch
import yaml
from pretraining import (
    assert_state,
    config_of,
    expected,
    export_words,
    items_by_torch,
    tensors_by_torch,
    unpack,
    weights,
)
from program import convert, refusal, run
from trees import assert_same

STEP = "iter_0000002"
TRACKER = "latest_checkpointed_iteration.txt"
LATEST_STATE = "latest_train_state.pt"


@pytest.mark.parametrize("layout", ["dist", "dist-flat", "legacy"])
@pytest.mark.parametrize(
    ("name", "grid", "words"),
    [
        ("megatron-latent-flat", ["--pp", 1, "--ep", 4], []),
        ("megatron-sinks-flat", ["--pp", 2, "--ep", 1], []),
        # Megatron spells that inner layer in two ways, so the expected values leave it out.
        ("megatron-mtp-legacy", ["--pp", 1], ["--exclude", "mtp.layers.0.*_layer.*"]),
        ("bridge-flat", ["--tp", 1, "--pp", 2], []),
    ],
)
def test_a_flat_optimizer_reaches_another_grid(name, grid, words, layout, tmp_path):
    source = unpack(name, tmp_path)
    out = convert(source, tmp_path / "out", *grid, "--layout", layout)
    assert_state(out, source, *words)
    run("verify", source, out)


def test_latent_attention_keeps_the_norm_that_megatron_asks_for(tmp_path):
    source = unpack("megatron-latent-flat", tmp_path)
    out = convert(source, tmp_path / "out", "--pp", 1)
    found, saved = ({key for key in items_by_torch(it / STEP) if key.startswith("decoder.")} for it in (out, source))
    assert found == saved
    assert any("input_layernorm.weight" in key for key in found) and not any("linear_qkv" in key for key in found)


def test_version_3_1_names_its_buffers_by_one_dtype(tmp_path):
    source = unpack("megatron-version-3.1", tmp_path)
    out = convert(source, tmp_path / "out", "--layout", "dist-flat")
    buckets = [key for key in items_by_torch(out / STEP) if "bucket_idx" in key]
    assert buckets and all(".dtype_param_torch:bfloat16." in key for key in buckets)
    for checkpoint in source, out:
        whole = convert(checkpoint, checkpoint.with_suffix(".whole"))
        assert_same(weights(whole), expected(source))
        assert (whole / "optimizer.safetensors").exists()


def test_bridges_config_tells_the_model(tmp_path):
    source = unpack("bridge-weights", tmp_path)
    out = convert(source, tmp_path / "out", "--to", "hf")
    assert_same(weights(out), expected(source))
    assert config_of(out)["model_type"] == "qwen3_moe"


def test_bridges_files_change_only_where_they_must(tmp_path):
    source = unpack("bridge-flat", tmp_path)
    out = convert(source, tmp_path / "out", "--tp", 1, "--pp", 2, "--layout", "dist")
    changes = {
        "checkpoint": {"dist_ckpt_optim_fully_reshardable": True, "save_rng": False},
        "model": {
            "tensor_model_parallel_size": 1,
            "tensor_parallel_num_weight_shards": 1,
            "expert_tensor_parallel_size": 1,
            "expert_tensor_parallel_num_weight_shards": 1,
            "pipeline_model_parallel_size": 2,
        },
    }
    old, new = ((it / STEP / "run_config.yaml").read_text() for it in (source, out))
    config = yaml.safe_load(old)
    assert yaml.safe_load(new) == config | {section: config[section] | changes[section] for section in changes}
    assert sum(a != b for a, b in zip(old.splitlines(), new.splitlines(), strict=True)) == 7
    for name in f"{STEP}/train_state.pt", f"{STEP}/tokenizer/tokenizer_config.json":
        assert (out / name).read_bytes() == (source / name).read_bytes()
    assert (out / LATEST_STATE).read_bytes() == (source / STEP / "train_state.pt").read_bytes()


def test_bridges_latest_state_follows_the_tracker(tmp_path):
    def steps():
        return int((out / TRACKER).read_text()), torch.load(out / LATEST_STATE)["step"].item()

    out = shutil.copytree(unpack("bridge-weights", tmp_path), tmp_path / "run")
    source = unpack("bridge-flat", tmp_path)
    convert(source, out, "--tp", 1)
    assert steps() == (0, 0)
    convert(source, out, "--tp", 1, "--latest")
    assert steps() == (2, 2)


def test_a_latest_checkpoint_without_a_train_state_leaves_no_older_one(tmp_path):
    out = shutil.copytree(unpack("bridge-weights", tmp_path), tmp_path / "run")
    source = unpack("megatron-sinks-flat", tmp_path)
    convert(source, out, "--ep", 1)
    assert (out / LATEST_STATE).exists()
    convert(source, out, "--ep", 1, "--latest")
    assert int((out / TRACKER).read_text()) == 2 and not (out / LATEST_STATE).exists()


@pytest.mark.parametrize(("name", "said"), [(LATEST_STATE, TRACKER), (f"{STEP}/train_state.pt", "another save")])
def test_a_train_state_of_another_step_is_refused(name, said, tmp_path):
    source = unpack("bridge-flat", tmp_path)
    shutil.copyfile(unpack("bridge-weights", tmp_path) / LATEST_STATE, source / name)
    message = refusal(source, tmp_path / "out", "--tp", 1)
    assert name in message and said in message


@pytest.mark.parametrize("by_template", [False, True])
def test_nemo_2_is_written_with_its_context(by_template, tmp_path):
    source = unpack("nemo2", tmp_path)
    words = ("--like", source) if by_template else ("--tp", 1)
    start = convert(source, tmp_path / "start", "--layout", "dist") if by_template else source
    out = convert(start, tmp_path / "out", *words)
    for name in "context/model.yaml", "context/io.json":
        assert (out / name).read_bytes() == (source / name).read_bytes()
    of_model = [{key for key in items_by_torch(it / "weights") if key.startswith("module.")} for it in (source, out)]
    assert of_model[0] <= of_model[1]
    common = torch.load(out / "weights/common.pt", weights_only=False)
    assert common["global_step"] == 2 and common["optimizer"][0]["optimizer"]["param_groups"][0]["step"] == 2
    assert_same(weights(convert(out, tmp_path / "export", *export_words(source))), expected(source))


def test_only_nemo_makes_a_context(tmp_path):
    assert "--like" in refusal(unpack("bridge-flat", tmp_path), tmp_path / "out", "--layout", "nemo", status=2)


def test_nemo_2_is_written_as_megatron_lms(tmp_path):
    source = unpack("nemo2", tmp_path)
    out = convert(source, tmp_path / "out", "--tp", 1, "--layout", "dist")
    assert torch.load(out / STEP / "common.pt", weights_only=False)["args"].tensor_model_parallel_size == 1
    assert "embedding.word_embeddings.weight" in items_by_torch(out / STEP)
    assert_same(weights(convert(out, tmp_path / "export", *export_words(source))), expected(source))


def test_fsdp_dtensor_is_written_as_the_job_saved_it(tmp_path):
    source = unpack("megatron-fsdp", tmp_path)
    export = convert(source, tmp_path / "export", *export_words(source), "--keep-dtype")
    assert_same(weights(export), expected(source))
    between = convert(source, tmp_path / "between", "--layout", "dist-flat")
    saved = {key: it for key, it in tensors_by_torch(source / STEP).items() if not key.startswith("rng_state")}
    assert any(key.endswith("linear_fc1.weight_w.exp_avg") for key in saved)
    assert_same(tensors_by_torch(convert(between, tmp_path / "back", "--layout", "fsdp") / STEP), saved)


@pytest.mark.parametrize("name", ["megatron-latent-flat", "megatron-sinks-flat"])
def test_the_layout_fsdp_is_read_back(name, tmp_path):
    source = unpack(name, tmp_path)
    assert "--pp 1" in refusal(source, tmp_path / "out", "--layout", "fsdp", "--pp", 2, status=2)
    assert_state(convert(source, tmp_path / "out", "--layout", "fsdp", "--pp", 1), source)
