"""Checkpoints of today's frameworks that hold more than a reader would take for granted."""

import json
import shutil
import tarfile

import pytest
import torch
import torch.distributed.checkpoint as dcp
from cases import DATA, case
from program import convert, notes, refusal, report, run
from safetensors.torch import load_file
from trees import assert_same


@pytest.fixture
def unpack(tmp_path):
    def unpacked(name):
        with tarfile.open(DATA / f"accounting/{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        return tmp_path / "input"

    return unpacked


def assert_expected(out, file="model.safetensors"):
    expected, found = load_file(out.parent / "expected" / file), load_file(out / file)
    assert_same({key: found[key] for key in expected}, expected)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("dcp-8bit", "OptimState8bit"),
        ("fsdp1-local-optimizer", "exp_avg"),
        ("zero3-8bit", "quantised"),
    ],
)
def test_a_strange_optimizer_is_called_unsupported_and_never_blocks_the_weights(name, said, unpack, tmp_path):
    source = unpack(name)
    message = refusal(source, tmp_path / "out")
    assert all(word in message for word in ("unsupported", said, "--only model")) and "another save" not in message
    assert said in run("inspect", source).stderr
    assert said in run("verify", source).stderr
    assert load_file(convert(source, tmp_path / "out", "--only", "model") / "model.safetensors")


@pytest.mark.parametrize("name", ["zero2-adafactor", "megatron-remainders-flat"])
def test_an_export_has_the_weights_of_the_live_job(name, unpack, tmp_path):
    assert_expected(convert(unpack(name), tmp_path / "out", "--to", "hf"))


def test_the_rms_of_adafactor_is_dropped_by_name(unpack, tmp_path):
    assert "RMS" in notes(convert(unpack("zero2-adafactor"), tmp_path / "out", "--shards", 3), "dropped")


@pytest.mark.parametrize("ranks", [None, 3])
def test_masters_are_joined_from_weights_and_remainders(ranks, unpack, tmp_path):
    out = convert(unpack("megatron-remainders"), tmp_path / "out", ranks=ranks)
    assert_expected(out)
    assert_expected(out, "optimizer.safetensors")


def tensors_by_torch(run_folder):
    (folder,) = run_folder.glob("iter_*")
    items = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata.items()
    tensors = {key: torch.empty(it.size, dtype=it.properties.dtype) for key, it in items if hasattr(it, "size")}
    dcp.load(tensors, checkpoint_id=folder, no_dist=True)
    return tensors


@pytest.mark.parametrize(
    ("name", "layout"), [("megatron-remainders", "dist"), ("megatron-remainders-flat", "dist-flat")]
)
def test_remainders_are_written_as_the_job_saved_them(name, layout, unpack, tmp_path):
    source = unpack(name)
    between = convert(source, tmp_path / "between", "--tp", 1, "--layout", "legacy")
    found = tensors_by_torch(convert(between, tmp_path / "back", "--tp", 2, "--layout", layout))
    saved = tensors_by_torch(source)
    assert any("param" in key for key in saved)
    for key, tensor in saved.items():
        # The gaps in Megatron's buckets hold whatever was in memory, and ours hold zeros.
        is_value = (found[key] != 0) | ("bucket" not in key)
        assert found[key].dtype == tensor.dtype and is_value.float().mean() > 0.8
        assert_same(found[key][is_value], tensor[is_value], key)


@pytest.mark.parametrize(
    ("name", "words", "said"),
    [
        ("autoep", ["--only", "model"], "AutoEP"),
        ("dcp-key-without-data", [], "1.weight"),
        ("megatron-glu-interleave", ["--to", "hf"], "moe_mlp_glu_interleave_size"),
        ("megatron-glu-interleave", ["--tp", 2], "moe_mlp_glu_interleave_size"),
        ("megatron-quantile-balancing", ["--to", "hf"], "quantile_balancing"),
    ],
)
def test_what_would_come_out_wrong_is_refused_by_name(name, words, said, unpack, tmp_path):
    assert said in refusal(unpack(name), tmp_path / "out", *words)


@pytest.mark.parametrize(("setting", "status"), [("moe_new_routing", 3), ("attn_new_cap", 3), ("log_new_thing", 0)])
def test_an_unknown_setting_that_may_change_the_model_is_refused(setting, status, tmp_path):
    source = case("megatron/legacy-tp2-pp2").copy_to(tmp_path / "in")
    for path in source.rglob("model_optim_rng.pt"):
        saved = torch.load(path, weights_only=False)
        setattr(saved["args"], setting, 2)
        torch.save(saved, path)
    assert (setting in run("convert", source, tmp_path / "out", "--to", "hf", status=status).stderr) == bool(status)


def test_a_strided_shard_is_read_by_its_split_factor(unpack, tmp_path):
    assert_expected(convert(unpack("strided-shard"), tmp_path / "out"))


def test_a_wrong_rule_shows_in_the_bytes_of_flat_buffers(unpack, tmp_path):
    words = "--only", "model", "--rules", tmp_path / "rules.json"
    source = unpack("zero1-autotp")
    assert_expected(convert(source, tmp_path / "recorded", *words))  # What the files record comes before any rule.
    for path in source.rglob("*model_states.pt"):
        torch.save(torch.load(path, weights_only=False) | {"universal_checkpoint_info": None}, path)
    assert "lm_head" in refusal(source, tmp_path / "out", *words)


def test_a_rename_reaches_both_optimizers_of_lightning(unpack, tmp_path):
    out = convert(unpack("lightning-two-optimizers"), tmp_path / "out", "--shards", 2, "--rename", "model.*=net.*")
    keys = dcp.FileSystemReader(out).read_metadata().state_dict_metadata
    assert any(key.startswith("optimizer_1.state.net.") for key in keys) and not any(".model.m" in key for key in keys)


def test_trainers_default_fsdp_checkpoint_is_read_with_its_optimizer(unpack, tmp_path):
    source = unpack("trainer-fsdp-full")
    out = convert(source, tmp_path / "out")
    assert_same(load_file(out / "model.safetensors"), dict(torch.load(source / "pytorch_model_fsdp.bin")))
    assert_expected(out, "optimizer.safetensors")
    assert "any world size" in refusal(source, tmp_path / "three", "--shards", 3, status=2)
    run("verify", source, convert(out, tmp_path / "like", "--like", source))
    shutil.copytree(source, tmp_path / "copy", ignore=shutil.ignore_patterns("optimizer.bin"))
    assert not report("verify", source, tmp_path / "copy", status=1)["ok"]


def swap(first, second):
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)


@pytest.mark.parametrize("is_our_own", [False, True])
@pytest.mark.parametrize(
    ("name", "files", "words"),
    [("deepspeed/z3-fp32-w4-subgroups", "*optim_states.pt", ["--shards", 3]), ("meta/tp2", "*.pth", ["--tp", 2])],
)
def test_files_of_two_ranks_that_were_exchanged_are_refused(name, files, words, is_our_own, tmp_path):
    source = case(name).copy_to(tmp_path / "in")
    if is_our_own:
        source = convert(source, tmp_path / "ours", *words)
    first, second, *_ = sorted(source.rglob(files))
    swap(first, second)
    assert first.name in refusal(source, tmp_path / "out")


def test_masters_of_another_step_are_refused(tmp_path):
    source = case("deepspeed/z2-fp32-w3-round-robin").copy_to(tmp_path / "in")
    (path,) = source.rglob("mp_rank_00_model_states.pt")
    saved = torch.load(path, weights_only=False)
    saved["module"] = {name: tensor + 0.5 for name, tensor in saved["module"].items()}
    torch.save(saved, path)
    assert "master weight" in refusal(source, tmp_path / "out")


def test_two_steps_are_no_source(tmp_path):
    for step in "checkpoint-10", "checkpoint-20":
        case("hf/bin-sharded").copy_to(tmp_path / step)
    error = json.loads(run("inspect", *sorted(tmp_path.iterdir()), "--json", status=3).stdout)["error"]
    assert "step 20" in str(error) and "step 10" in str(error)
