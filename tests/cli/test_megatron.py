"""Megatron's checkpoints, as far as it takes no Megatron to judge: args, runs, damage and refusals."""

import os
import shutil

import pytest
import torch
from cases import case
from program import contents, convert, notes, refusal, report, run
from safetensors.torch import load_file
from trees import assert_same

LEGACY, FLAT = case("megatron/legacy-tp2-pp2"), case("megatron/flat-ep2-dp2")
TRACKER = "latest_checkpointed_iteration.txt"


def load(path):
    return torch.load(path, weights_only=False)


def change(paths, edit):
    for path in paths:
        edit(saved := load(path))
        torch.save(saved, path)


def set_args(folder, **changes):
    change([*folder.rglob("model_optim_rng.pt"), *folder.rglob("common.pt")], lambda s: vars(s["args"]).update(changes))


def first_rank(folder):
    return load(min(folder.rglob("model_optim_rng.pt")))


@pytest.fixture
def legacy(tmp_path):
    return LEGACY.copy_to(tmp_path / "in")


def test_the_args_the_iteration_and_the_tracker_are_true_for_the_new_layout(legacy, tmp_path):
    set_args(legacy, consumed_train_samples=24, sequence_parallel=True, world_size=6, own_option="kept")
    out = convert(legacy, tmp_path / "out", "--tp", 1, "--pp", 4)
    assert (out / TRACKER).read_text() == "2"
    assert sorted(path.name for path in out.glob("iter_0000002/mp*")) == [f"mp_rank_00_00{i}" for i in range(4)]
    old, new = first_rank(legacy), first_rank(out)
    assert (new["iteration"], new["opt_param_scheduler"]) == (2, old["opt_param_scheduler"])
    assert {key: value for key, value in vars(new["args"]).items() if getattr(old["args"], key, value) != value} == {
        "tensor_model_parallel_size": 1,
        "expert_tensor_parallel_size": 1,
        "pipeline_model_parallel_size": 4,
        "sequence_parallel": False,
        "world_size": 8,
        "data_parallel_size": 2,
    }
    assert set(vars(old["args"])) <= set(vars(new["args"]))
    assert "rng_state" not in new and new["args"].no_save_rng and "--no-load-rng" in notes(out, "dropped")


def test_each_rank_keeps_its_rng_while_the_grid_stays(legacy, tmp_path):
    there = convert(legacy, tmp_path / "there", "--layout", "dist")
    back = convert(there, tmp_path / "back", "--layout", "legacy")
    for path in legacy.rglob("*.pt"):
        ours, theirs = load(back / path.relative_to(legacy)), load(path)
        assert_same(ours | {"args": None}, theirs | {"args": None})


@pytest.mark.parametrize("between", ["legacy", "dist", "dist-flat"])
def test_the_loss_scale_reaches_every_new_rank(between, legacy, tmp_path):
    """Constructed: Megatron's scaler needs a GPU."""
    scaler = {"scale": torch.tensor([4096.0]), "growth_tracker": 17, "hysteresis_tracker": 2}
    change(legacy.rglob("model_optim_rng.pt"), lambda saved: saved["optimizer"].update(grad_scaler=scaler))
    there = convert(legacy, tmp_path / "there", "--layout", between, "--tp", 1)
    back = convert(there, tmp_path / "back", "--layout", "legacy", "--pp", 4)
    assert_same([load(path)["optimizer"]["grad_scaler"] for path in back.rglob("model_optim_rng.pt")], [scaler] * 4)


@pytest.mark.parametrize(
    ("stored", "words", "expected"),
    [
        (LEGACY, ["--tp", 3], "these do: 1, 2, 4, 8"),
        (LEGACY, ["--pp", 3], "the 4 layers; these do: 1, 2, 4"),
        (LEGACY, ["--pp", 4, "--vpp", 2], "these do: 2"),
        (LEGACY, ["--pp", 3, "--first-stage-layers", 1], "these do: 2, 4"),
        (LEGACY, ["--pp", 1, "--vpp", 2], "needs a --pp"),
        (LEGACY, ["--ep", 2], "without experts; these do: 1"),
        (FLAT, ["--ep", 3], "the 4 experts; these do: 1, 2, 4"),
        (LEGACY, ["--tp", 10**12], "these do"),
        (LEGACY, ["--shards", 3], "give --tp, --pp and --ep"),
        (LEGACY, ["--layout", "zarr"], "legacy, dist, dist-flat"),
        (LEGACY, ["--vocab-size", 59], "would cut tokens off"),
        (FLAT, ["--layout", "legacy", "--grouped-gemm", "yes"], "packs its experts"),
    ],
    ids=str,
)
def test_a_layout_that_cannot_be_is_refused_with_those_that_can(stored, words, expected, tmp_path):
    assert expected in refusal(stored.input, tmp_path / "out", *words, status=2)


def swap(first, second):
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)


RANK, OTHER = "iter_0000002/mp_rank_00_001", "iter_0000002/mp_rank_01_001"
MODEL, FLATS = "model_optim_rng.pt", "distrib_optim.pt"
FAULTS = {
    "lacks 'iter_0000002/mp_rank_01_001": lambda at: shutil.rmtree(at / OTHER),
    "left from another save": lambda at: shutil.copytree(at / RANK, at / "iter_0000002/mp_rank_02_001"),
    "has the same weights as": lambda at: shutil.copy(at / RANK / MODEL, at / OTHER),
    "is of iteration 3": lambda at: change([at / OTHER / MODEL], lambda saved: saved.update(iteration=3)),
    "should have 6 layers": lambda at: set_args(at, num_layers=6),
    "names 'iter_0000005'": lambda at: (at / TRACKER).write_text("5\n"),
    "expected an iteration": lambda at: (at / TRACKER).write_text("../in"),
    "should hold a master weight": lambda at: swap(at / RANK / FLATS, at / OTHER / FLATS),
    "but the files record": lambda at: shutil.copy(at / "iter_0000002/mp_rank_00_000" / FLATS, at / RANK),
    f"{OTHER}/{FLATS}": lambda at: os.truncate(at / OTHER / FLATS, 3000),
    "reads the weights without it": lambda at: (at / RANK / FLATS).unlink(),
}


@pytest.mark.parametrize("said", FAULTS)
def test_a_file_that_is_lost_or_does_not_belong_is_refused(said, legacy, tmp_path):
    FAULTS[said](legacy)
    assert said in refusal(legacy, tmp_path / "out")


def test_buckets_that_the_args_do_not_explain_are_refused(legacy, tmp_path):
    set_args(legacy, overlap_grad_reduce=True, ddp_bucket_size=1)
    assert "but the files record" in refusal(legacy, tmp_path / "out")


def test_flat_buckets_in_another_order_of_modules_are_refused_although_every_length_fits(tmp_path):
    source = FLAT.copy_to(tmp_path / "in")
    set_args(source, transformer_impl="transformer_engine", moe_grouped_gemm=True)
    refusal(source, tmp_path / "out")
    set_args(source, transformer_impl="local")
    assert "should hold a master weight" in refusal(source, tmp_path / "out")


def test_the_weights_can_be_had_without_the_optimizer(legacy, tmp_path):
    (legacy / RANK / FLATS).unlink()
    out = convert(legacy, tmp_path / "out", "--only", "model")
    rounded = {name: value.bfloat16() for name, value in LEGACY.expected("model").items()}
    assert_same(load_file(out / "model.safetensors"), rounded)
    assert "not their masters" in notes(out)
    alone = first_rank(convert(LEGACY.input, tmp_path / "alone", "--only", "model", "--tp", 1, "--pp", 1))
    assert "optimizer" not in alone and alone["args"].no_save_optim
    assert_same(alone["model"]["decoder.final_layernorm.weight"], rounded["decoder.final_layernorm.weight"])


def test_an_unfinished_torch_dist_is_refused(tmp_path):
    folder = FLAT.copy_to(tmp_path / "in") / "iter_0000002"
    (folder / "metadata.json").unlink()
    assert "did not finish" in refusal(folder, tmp_path / "out")


def test_verify_compares_the_last_stages_copy_of_a_tied_weight(legacy):
    run("verify", legacy)
    change([legacy / RANK / FLATS], lambda saved: next(iter(saved[0].values()))["exp_avg"][0].add_(1))
    assert "embedding.word_embeddings.weight.exp_avg" in run("verify", legacy, status=1).stdout


def test_an_unknown_vocabulary_keeps_its_padding_until_it_is_given(legacy, tmp_path):
    wide = convert(legacy, tmp_path / "wide", "--tp", 8, "--pp", 1)
    (wide / "iter_0000002/reshard.json").unlink()
    set_args(wide, vocab_size=None)
    kept = convert(wide, tmp_path / "kept", "--tp", 1)
    assert first_rank(kept)["args"].padded_vocab_size == 128 and "--vocab-size" in notes(kept, "guessed")
    assert first_rank(convert(wide, tmp_path / "cut", "--tp", 1, "--vocab-size", 60))["args"].padded_vocab_size == 64


def test_a_forks_own_tensor_needs_a_rule(legacy, tmp_path):
    for rank, path in enumerate(sorted(legacy.glob("*/mp_rank_*_001/model*"))):
        change([path], lambda saved, rank=rank: saved["model"].update({"value_head.weight": torch.full((2, 3), rank)}))
    assert "no rule says how 'value_head.weight'" in refusal(legacy, tmp_path / "out", "--only", "model")
    (rules := tmp_path / "rules.json").write_text(
        '{"version": 1, "rules": [{"match": "value_head.*", "split": 0, "stage": "last"}]}'
    )
    out = convert(legacy, tmp_path / "out", "--only", "model", "--rules", rules, "--tp", 1)
    assert load(out / RANK / MODEL)["model"]["value_head.weight"][:, 0].tolist() == [0, 0, 1, 1]


def test_a_run_gains_iterations_and_its_tracker_moves_only_when_asked(legacy, tmp_path):
    later = shutil.copytree(legacy / "iter_0000002", legacy / "iter_0000010")
    change(later.rglob(MODEL), lambda saved: saved.update(iteration=10))
    out = convert(legacy, tmp_path / "out", "--tp", 4)
    before = contents(out / "iter_0000002")
    convert(later, out, "--tp", 4)
    assert (out / TRACKER).read_text() == "2"
    convert(later, out, "--tp", 4, "--latest")
    assert report("inspect", out)["step"] == 10 and contents(out / "iter_0000002") == before
    assert "would go back" in refusal(legacy, out, "--tp", 4, "--latest", status=2)

    (legacy / TRACKER).write_text("10")
    run("batch", legacy, tmp_path / "all", "--tp", 1, "--latest", "--no-sync")
    assert sorted(path.name for path in (tmp_path / "all").iterdir()) == ["iter_0000002", "iter_0000010", TRACKER]
    assert report("inspect", tmp_path / "all")["step"] == 10
