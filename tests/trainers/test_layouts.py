"""What Trainer, accelerate, Lightning and plain scripts have saved."""

import shutil

import pytest
import torch
from cases import case
from pretraining import expected, unpack, weights
from program import convert, notes, refusal, report, run
from safetensors.torch import load_file, save_file
from trees import assert_same


def saved(name, folder):
    return unpack(name, folder, "trainers")


def moments_of(folder):
    return {key: value for key, value in load_file(folder / "optimizer.safetensors").items() if value.dim()}


@pytest.mark.parametrize("name", ["autotp-recorded-splits", "dcp-float8-training-weights"])
def test_the_weights_need_no_option(name, tmp_path):
    source = saved(name, tmp_path)
    assert_same(weights(convert(source, tmp_path / "out")), expected(source))


def test_a_job_with_autotp_keeps_its_stage(tmp_path):
    out = convert(saved("autotp-recorded-splits", tmp_path), tmp_path / "out", "--shards", 3)
    assert "ZeRO-1" in notes(out) and list(out.glob("*/mp_rank_00_model_states.pt"))


@pytest.mark.parametrize("name", ["optimizer", "original-parameters"])
def test_the_local_state_of_fsdp1_is_shaped(name, tmp_path):
    source = saved(f"fsdp1-local-state-with-{name}", tmp_path)
    assert "--param-shapes" in refusal(source, tmp_path / "out")
    out = convert(source, tmp_path / "out", "--param-shapes", source.parent / "shapes.json")
    assert_same(weights(out), expected(source))
    if name == "optimizer":
        assert_same(moments_of(out), expected(source, "optimizer"))


def test_the_rng_file_is_named_for_the_size_of_the_job(tmp_path):
    source = saved("trainer-one-rank-rng", tmp_path)
    alone = convert(source, tmp_path / "alone", "--shards", 1)
    again = convert(alone, tmp_path / "again", "--shards", 2)
    for file in (*alone.glob("rng*"), *again.glob("rng*")):
        assert file.read_bytes() == (source / "rng_state_0.pth").read_bytes()
    assert [file.name for file in (*alone.glob("rng*"), *again.glob("rng*"))] == ["rng_state.pth", "rng_state_0.pth"]


@pytest.mark.parametrize("way", ["template", "family"])
def test_optimizer_ids_get_their_names(way, tmp_path):
    source = saved("trainer-plain-to-zero3", tmp_path)
    if way == "template":
        for folder in source, source.parent / "template":
            (folder / "config.json").write_text('{"model_type": "unheard_of"}')
    words = ["--like", source.parent / "template"] if way == "template" else ["--to", "dcp"]
    out = convert(source, tmp_path / "out", *words)
    assert ("the template" if way == "template" else "Trainer for this model") in notes(out, "guessed")
    assert_same(moments_of(convert(out, tmp_path / "whole")), expected(source, "optimizer"))


def test_a_plain_checkpoint_of_trainers_is_a_template(tmp_path):
    plain = saved("trainer-plain-to-zero3", tmp_path)
    sharded = convert(plain, tmp_path / "sharded", "--like", plain.parent / "template")
    assert report("verify", plain, sharded)["ok"] and report("verify", sharded, plain)["ok"]
    back = convert(sharded, tmp_path / "back", "--like", plain)
    assert_same(weights(back), weights(plain))
    assert_same(torch.load(back / "optimizer.pt"), torch.load(plain / "optimizer.pt"))


def test_lightnings_state_goes_into_meta_pt_and_out_of_it(tmp_path):
    source = saved("lightning-deepspeed-to-fsdp", tmp_path)
    state = torch.load(source / "checkpoint/mp_rank_00_model_states.pt", weights_only=False)
    sharded = convert(source, tmp_path / "sharded", "--like", source.parent / "template")
    back = convert(sharded, tmp_path / "back", "--like", source)
    one = convert(sharded, tmp_path / "one", "--to", "torch", "--one-file", "a.ckpt") / "a.ckpt"
    for file in sharded / "meta.pt", back / "checkpoint/mp_rank_00_model_states.pt", one:
        found = torch.load(file, weights_only=False)
        for key in "global_step", "loops", "lr_schedulers":
            assert found[key] == state[key]
    assert_same(dict(found["state_dict"]), dict(state["module"]))
    assert len(found["optimizer_states"][0]["state"]) == 3
    run("verify", source, convert(source, tmp_path / "like", "--like", one) / "a.ckpt", "--only", "model")


def test_a_step_with_a_folder_for_each_part_keeps_them_all(tmp_path):
    source = case("dcp/slime-w2").input
    out = convert(source, tmp_path / "out", "--shards", 3)
    assert {path.name for path in out.iterdir()} - {"reshard.json"} == {path.name for path in source.glob("iter_*/*")}
    assert report("verify", source, out)["ok"]


@pytest.mark.parametrize("name", ["checkpoint-{}/model.pt", "epoch=0-step={}.ckpt"])
def test_a_run_without_a_pointer_means_its_newest_complete_step(name, tmp_path):
    for step in 9, 10, 11:
        (path := tmp_path / "run" / name.format(step)).parent.mkdir(parents=True, exist_ok=True)
        torch.save({"a.weight": torch.full([2], float(step))}, path)
    path.write_bytes(path.read_bytes()[:100])
    said = run("convert", tmp_path / "run", tmp_path / "out").stderr
    assert f"the newest complete step is {name.format(10).split('/')[0]}" in said
    assert weights(tmp_path / "out")["a.weight"].tolist() == [10, 10]


def test_a_set_of_files_that_lacks_a_rank_is_refused(tmp_path):
    source = case("per-rank/accelerate-w2").copy_to(tmp_path / "in")
    shutil.move(source / "optimizer_0_rank1.bin", tmp_path)
    assert "optimizer_0_rank" in refusal(source, tmp_path / "out")


def test_nested_dicts_of_tensors_are_one_model(tmp_path):
    a, b, c = (torch.rand(2, 3) for _ in range(3))
    torch.save({"encoder": {"in": {"w": a}, "b": b}, "decoder": {"w": c}}, tmp_path / "in.pt")
    out = convert(tmp_path / "in.pt", tmp_path / "out")
    assert_same(weights(out), {"encoder.in.w": a, "encoder.b": b, "decoder.w": c})


def test_float4_counts_values_in_safetensors_and_pairs_in_torch(tmp_path):
    pairs = torch.arange(32, dtype=torch.uint8).reshape(4, 8)
    save_file({"w": pairs.view(torch.float4_e2m1fn_x2)}, tmp_path / "in.safetensors")
    between = convert(tmp_path / "in.safetensors", tmp_path / "between", "--to", "torch")
    for found in torch.load(between / "model.pt"), weights(convert(between, tmp_path / "out")):
        assert found["w"].dtype == torch.float4_e2m1fn_x2 and torch.equal(found["w"].view(torch.uint8), pairs)


def test_a_finished_run_is_resharded_from_its_last_whole_step(tmp_path):
    step = saved("trainer-one-rank-rng", tmp_path)
    for number in 3, 6:
        shutil.copytree(step, tmp_path / f"run/checkpoint-{number}")
    (tmp_path / "run/checkpoint-6/trainer_state.json").unlink()
    shutil.copytree(convert(step, tmp_path / "final", "--to", "hf"), tmp_path / "run", dirs_exist_ok=True)
    (tmp_path / "run/reshard.json").unlink()
    result = run("convert", tmp_path / "run", tmp_path / "out", "--shards", 3)
    assert "step is checkpoint-3" in result.stderr and "deepspeed (3 shards)" in result.stdout


def test_a_run_is_a_template(tmp_path):
    source = saved("trainer-plain-to-zero3", tmp_path)
    shutil.copytree(source.parent / "template", tmp_path / "run/checkpoint-1")
    assert report("convert", source, tmp_path / "out", "--like", tmp_path / "run")["format"] == "deepspeed"


def test_what_loads_at_any_size_is_not_resharded_into_something_else(tmp_path):
    adapter = saved("trainer-plain-to-zero3", tmp_path)
    (adapter / "config.json").rename(adapter / "adapter_config.json")
    (adapter / "model.safetensors").rename(adapter / "adapter_model.safetensors")
    torch.save({"state_dict": {"a.weight": torch.ones(2)}, "pytorch-lightning_version": "2.6"}, tmp_path / "a.ckpt")
    for source in adapter, tmp_path / "a.ckpt":
        assert "as it is" in refusal(source, tmp_path / "out", "--shards", 3, status=2)
    assert "adapter" in refusal(adapter, tmp_path / "out", "--like", adapter.parent / "template")
