"""Real DeepSpeed is the judge. Its loader goes by position and accepts wrong files, so every test compares tensors."""

import shutil
import sys

import pytest
import torch
import zero
from cases import case
from deepspeed.runtime.zero.config import ZeroStageEnum
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from jobs import run_job
from program import contents, convert, notes, refusal, report, run
from transformers import AutoModelForCausalLM
from trees import assert_same

FROZEN = ["model.layers.0.mlp.up_proj.weight", "model.norm.weight"]
JOBS = {
    "stage 1": zero.config(1),
    "stage 2": zero.config(2),
    "stage 3": zero.config(3, sub_group_size=300),
    "round robin, aligned": zero.config(2, round_robin_gradients=True, parameter_alignment=True),
    "stage 2 bf16": zero.config(2, bf16=True),
    "stage 3 bf16": zero.config(3, bf16=True),
    "bf16 optimizer": zero.config(1, bf16=True) | {"data_types": {"grad_accum_dtype": "fp32"}},
}


def plain(value):
    """DeepSpeed's objects as their attributes, so that they compare by value."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return vars(value) if type(value).__name__ in ["LossScaler", "DynamicLossScaler", "fragment_address"] else value


def trees_in(folder):
    return {path.name: plain(torch.load(path, weights_only=False)) for path in folder.glob("*/*.pt")}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_saved_on_4_ranks_goes_on_training_on_3_and_on_2(job, tmp_path):
    state, losses = run_job(4, zero.save_midway, JOBS[job], tmp_path / "in", 3, FROZEN)
    for world in [3, 2] if job in ["stage 1", "stage 2", "stage 3"] else [3]:
        out = convert(tmp_path / "in", tmp_path / f"w{world}", "--shards", world)
        assert "global batch of 12" in notes(out)
        resumed_state, resumed_losses = run_job(world, zero.resume, JOBS[job], out, FROZEN)
        assert_same(resumed_state, state)
        assert resumed_losses == pytest.approx(losses, rel=2e-3 if "bf16" in job else 1e-5)


@pytest.mark.parametrize("bf16", [False, True])
def test_stage_0_goes_on_training_at_another_size(bf16, tmp_path):
    def first_half():
        job = zero.Run(zero.config(0, bf16), seed=0)
        job.train(3)
        job.engine.save_checkpoint(tmp_path / "in")
        return job.train(3)

    def second_half():
        job = zero.Run(zero.config(0, bf16), seed=1)
        job.engine.load_checkpoint(str(tmp_path / "out"))
        return job.train(3)

    losses = run_job(2, first_half)
    convert(tmp_path / "in", tmp_path / "out", "--shards", 3)
    assert {tensor["dtype"] for tensor in report("inspect", tmp_path / "out")["tensors"]} == {"float32"}
    assert_same(
        plain(torch.load(tmp_path / "out/global_step3/mp_rank_00_model_states.pt", weights_only=False)["optimizer"]),
        plain(torch.load(tmp_path / "in/global_step3/mp_rank_00_model_states.pt", weights_only=False)["optimizer"]),
    )
    assert run_job(3, second_half) == pytest.approx(losses, rel=2e-3 if bf16 else 1e-5)


def test_stage_2_output_equals_what_deepspeed_saved_at_that_size(tmp_path):
    stored = case("deepspeed/z2-bf16-w4")
    ours, theirs = (
        trees_in(convert(stored.input, tmp_path / "out", "--shards", 3)),
        trees_in(stored.folder / "peer/world-3"),
    )
    for trees in (ours, theirs):
        del trees["mp_rank_00_model_states.pt"]["global_samples"]
    assert_same(ours, theirs)


@pytest.mark.parametrize("name", ["z1-bf16opt-w3", "z2-bf16-w4", "z2-fp16-w2-universal", "v0.7.7-z3-fp16-w2"])
def test_resharding_there_and_back_gives_the_trees_that_were_saved(name, tmp_path):
    stored = case(f"deepspeed/{name}")
    back = convert(
        convert(stored.input, tmp_path / "there", "--shards", 7),
        tmp_path / "back",
        "--shards",
        stored.facts["world_size"],
    )
    stored.assert_export(convert(back, tmp_path / "export"))
    if "z3" not in name:  # There DeepSpeed's padding is uninitialised memory.
        assert_same(trees_in(back), trees_in(stored.input))


@pytest.mark.parametrize("stage", [2, 3])
def test_a_universal_checkpoint_becomes_a_native_one(stage, tmp_path):
    def to_universal():
        from deepspeed.checkpoint import ds_to_universal

        sys.argv = ["", "--input_folder", f"{tmp_path}/in/global_step3", "--output_folder", f"{tmp_path}/universal/tag"]
        ds_to_universal.main(ds_to_universal.parse_arguments())

    state, _ = run_job(2, zero.save_midway, zero.config(stage), tmp_path / "in")
    run_job(1, to_universal)
    out = convert(tmp_path / "universal", tmp_path / "out", "--shards", 3)
    assert_same(run_job(3, zero.resume, zero.config(stage), out)[0], state)


def test_what_the_files_do_not_record_is_asked_for(tmp_path):
    stored = case("deepspeed/z3-fp32-w4-subgroups")
    for path in stored.copy_to(tmp_path / "in").glob("*/*model_states.pt"):
        torch.save(torch.load(path, weights_only=False) | {"ds_config": "ds.json"}, path)
    assert "--sub-group-size" in refusal(tmp_path / "in", tmp_path / "out", "--shards", 3, status=2)
    out = convert(tmp_path / "in", tmp_path / "out", "--shards", 3, "--sub-group-size", "5e2")
    name = "zero_pp_rank_0_mp_rank_00_model_states.pt"
    assert_same(trees_in(out)[name]["param_shapes"], trees_in(stored.folder / "peer/world-3")[name]["param_shapes"])


def test_a_round_robin_shows_in_the_mappings_when_the_config_is_a_file_name(tmp_path):
    stored = case("deepspeed/z2-fp32-w3-round-robin")
    (path,) = stored.copy_to(tmp_path / "in").glob("*/*model_states.pt")
    torch.save(torch.load(path, weights_only=False) | {"ds_config": "ds.json"}, path)
    ours, theirs = (
        trees_in(convert(tmp_path / "in", tmp_path / "out", "--shards", 2)),
        trees_in(stored.folder / "peer/world-2"),
    )
    assert_same(ours[path.name]["param_shapes"], theirs[path.name]["param_shapes"], exact_types=True)


def test_a_changed_setting_is_recorded_for_the_next_reshard(tmp_path):
    state, _ = run_job(2, zero.save_midway, zero.config(2), tmp_path / "in")
    changed = convert(tmp_path / "in", tmp_path / "changed", "--shards", 4, "--round-robin", "yes")
    out = convert(changed, tmp_path / "out", "--shards", 3)
    assert_same(run_job(3, zero.resume, zero.config(2, round_robin_gradients=True), out)[0], state)


def test_a_stage_that_was_pickled_by_name_is_read(tmp_path, monkeypatch):
    """Python 3.11.0 to 3.11.3 pickle enums so, and Debian 12 has one of those."""
    monkeypatch.setattr(ZeroStageEnum, "__reduce_ex__", lambda self, _: (getattr, (type(self), self.name)))
    state, _ = run_job(2, zero.save_midway, zero.config(2), tmp_path / "in")
    out = convert(tmp_path / "in", tmp_path / "out", "--shards", 3)
    assert_same(run_job(3, zero.resume, zero.config(2), out)[0], state)


def test_a_run_folder_gains_a_step_and_keeps_the_others(tmp_path):
    folder = case("deepspeed/z2-bf16-w4").copy_to(tmp_path / "run")
    before = contents(folder / "global_step3")
    assert "belongs to the source" in refusal(folder, folder, "--shards", 2, "--overwrite", status=2)
    convert(folder, folder, "--shards", 2, "--tag", "global_step3-w2", "--latest")
    assert contents(folder / "global_step3") == before
    assert (folder / "latest").read_text() == "global_step3-w2"
    assert report("inspect", folder)["shards"] == 2


def test_trainers_files_stay_beside_latest_and_the_model_exports(tmp_path):
    stored = case("deepspeed/hf-trainer-z3-bf16-w2")
    out = convert(stored.input, tmp_path / "out", "--shards", 3)
    assert {path.name for path in out.iterdir()} == {path.name for path in stored.input.iterdir()}
    assert report("convert", stored.input, out, "--shards", 3)["already_done"]
    exported = AutoModelForCausalLM.from_pretrained(convert(out, tmp_path / "hf", "--to", "hf"))
    assert_same(
        dict(exported.state_dict()), {name: value.bfloat16() for name, value in stored.expected("model").items()}
    )


@pytest.mark.parametrize(
    ("name", "fault", "expected"),
    [
        ("zero_pp_rank_1_mp_rank_00_optim_states.pt", "zero_pp_rank_2_mp_rank_00_optim_states.pt", "same content"),
        (
            "zero_pp_rank_1_mp_rank_00_optim_states.pt",
            "zero_pp_rank_4_mp_rank_00_optim_states.pt",
            "left from another save",
        ),
    ],
)
def test_a_file_that_does_not_belong_is_refused(name, fault, expected, tmp_path):
    tag = case("deepspeed/z3-fp32-w4-subgroups").copy_to(tmp_path / "in") / "global_step3"
    shutil.copy(tag / name, tag / fault)
    assert expected in refusal(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize("exclude_frozen", [False, True])
@pytest.mark.parametrize("name", ["z2-bf16-w4", "z3-fp32-w4-subgroups"])
def test_compat_writes_the_state_dict_of_zero_to_fp32(name, exclude_frozen, tmp_path):
    source = case(f"deepspeed/{name}").input
    run("compat", "zero-to-fp32", source, tmp_path, *["--exclude_frozen_parameters"] * exclude_frozen)
    ours = torch.load(tmp_path / "pytorch_model.bin")
    theirs = get_fp32_state_dict_from_zero_checkpoint(str(source), exclude_frozen_parameters=exclude_frozen)
    assert list(ours) == list(theirs)
    assert_same(
        {key: value.float() for key, value in ours.items()}, {key: value.float() for key, value in theirs.items()}
    )
    assert ours["seen"].dtype == torch.int64
