"""Real Composer is the judge. It resumes from wrong files without a word, so every test compares tensors."""

import bz2
import copy
import json
import lzma
import os
import tarfile

import fsdp2
import pytest
import torch
from cases import case
from composer.utils import FSDPConfig
from composer.utils.checkpoint import load_sharded_checkpoint
from composer_job import trainer
from jobs import run_job
from program import convert, refusal, report
from transformers import AutoModelForCausalLM, AutoTokenizer
from trees import assert_same


def snapshot(job):
    tree = job.state.state_dict()
    optimizer = tree["optimizers"]["DecoupledAdamW"]
    state = {"model": dict(tree["model"]), "state": optimizer["state"], "rate": optimizer["param_groups"][0]["lr"]}
    return copy.deepcopy(state | {"batch": int(job.state.timestamp.batch)})


def save_midway(folder, batch=3, seed=0):
    job = trainer(seed, save_folder=str(folder), save_interval=f"{batch}ba")
    job.fit()
    return snapshot(job)


def resume(path):
    job = trainer(1, load_path=str(path))
    loaded = snapshot(job)
    job.fit()
    return loaded, snapshot(job)


@pytest.fixture(scope="module")
def saved_on_4(tmp_path_factory):
    folder = tmp_path_factory.mktemp("composer")
    end = run_job(4, save_midway, folder)
    path = folder / "ep0-ba3-rank0.pt"
    return path, run_job(4, resume, path)[0], end


@pytest.mark.parametrize(
    "detour", [[], ["--layout", "dcp", "--shards", 5], ["--layout", "deepspeed", "--shards", 2]], ids=str
)
def test_a_job_saved_on_4_ranks_goes_on_training_on_3(saved_on_4, detour, tmp_path):
    source, middle, end = saved_on_4
    if detour:
        source = convert(source, tmp_path / "detour", "--to", "composer", *detour)
    out = convert(source, tmp_path / "out", "--shards", 3, "--layout", "mono", "--optimizer-class", "DecoupledAdamW")
    loaded, finished = run_job(3, resume, out / "ep0-ba3-rank0.pt")
    assert_same(loaded, middle)
    torch.testing.assert_close(finished, end, rtol=1e-3, atol=1e-5)


def test_composers_loader_of_sharded_checkpoints_takes_our_dcp_layout(saved_on_4, tmp_path):
    """It is called on a DDP job, since Composer sets FSDP up only on GPUs."""

    def load():
        job = trainer(1, save_folder=str(tmp_path / "next"))
        job.state.fsdp_config = FSDPConfig(state_dict_type="sharded")
        load_sharded_checkpoint(str(out), job.state, job.logger, strict_model_weights=True)
        return snapshot(job)

    source, middle, _ = saved_on_4
    out = convert(source, tmp_path / "out", "--shards", 3, "--layout", "dcp")
    assert_same(run_job(3, load), middle)


def test_a_run_comes_from_fsdp2_by_a_template(tmp_path):
    def save_one_group():
        run = fsdp2.Run(seed=0)
        run.optimizer.param_groups[1]["weight_decay"] = run.optimizer.param_groups[0]["weight_decay"]
        run.train(4)
        run.save(tmp_path / "in")
        return run.snapshot()

    state = run_job(2, save_one_group)
    run_job(3, save_midway, tmp_path / "template", 1, 7)
    out = convert(
        tmp_path / "in", tmp_path / "out", "--like", tmp_path / "template/ep0-ba1-rank0.pt", "--rename", "*=model.*"
    )
    loaded, _ = run_job(3, resume, out / "ep0-ba4-rank0.pt")
    assert_same(loaded["model"], {f"model.{name}": value for name, value in state["weights"].items()})
    assert_same(loaded["state"], {f"model.{name}": slots for name, slots in state["state"].items()})
    assert (loaded["rate"], loaded["batch"]) == (state["rates"][0], 4)


def test_rng_stays_with_the_ranks_that_still_exist(saved_on_4, tmp_path):
    saved = torch.load(saved_on_4[0], weights_only=False)["rng"]
    for world in [2, 6]:
        out = convert(saved_on_4[0], tmp_path / f"w{world}", "--shards", world)
        assert_same(torch.load(out / "ep0-ba3-rank0.pt", weights_only=False)["rng"], saved[:world])


def test_a_run_folder_stands_for_its_latest_step(saved_on_4):
    assert report("inspect", saved_on_4[0].parent)["step"] == 6


@pytest.mark.parametrize("packing", ["bz2", "xz", "lzma", "tar", "tar.gz"])
def test_any_packing_is_known_by_its_content(packing, tmp_path):
    stored = case("composer/mono_v013_int_keys")
    original, packed = stored.input / "ep0-ba3-rank0.pt", tmp_path / "checkpoint"
    if packing.startswith("tar"):
        with tarfile.open(packed, "w:" + packing[4:]) as archive:
            archive.add(original, "composer_states.pt")
    else:
        data = original.read_bytes()
        packed.write_bytes(
            bz2.compress(data)
            if packing == "bz2"
            else lzma.compress(data, lzma.FORMAT_XZ if packing == "xz" else lzma.FORMAT_ALONE)
        )
    stored.assert_export(convert(packed, tmp_path / "out", ranks=2))
    packed.write_bytes(packed.read_bytes()[: packed.stat().st_size // 2])
    assert "cut short" in refusal(packed, tmp_path / "refused")


def test_the_embedded_config_and_tokenizer_make_a_hugging_face_folder(tmp_path):
    stored = case("composer/mono_hf_gpt2")
    out, peer = convert(stored.input, tmp_path / "out", "--to", "hf"), stored.folder / "peer"
    assert_same(
        dict(AutoModelForCausalLM.from_pretrained(out).state_dict()), dict(torch.load(peer / "pytorch_model.bin"))
    )
    for name in ["vocab.json", "tokenizer.json", "tokenizer_config.json"]:
        assert json.loads((out / name).read_text()) == json.loads((peer / name).read_text())
    assert AutoTokenizer.from_pretrained(out)("a é").input_ids == AutoTokenizer.from_pretrained(peer)("a é").input_ids


def test_an_embedded_file_cannot_leave_the_destination(tmp_path):
    tree = torch.load(case("composer/mono_hf_gpt2").input / "ep0-ba3-rank0.pt", weights_only=False)
    tree["state"]["integrations"]["huggingface"]["tokenizer"]["../escaped.txt"] = {
        "file_extension": ".txt",
        "content": ["x"],
    }
    torch.save(tree, tmp_path / "in.pt")
    convert(tmp_path / "in.pt", tmp_path / "out", "--to", "hf")
    assert not list(tmp_path.rglob("escaped*"))


def test_composer_resumes_from_the_pointer_that_we_published_in_a_bucket(saved_on_4, bucket, tmp_path):
    def resume_from_bucket():
        os.environ.update(bucket.environment, S3_ENDPOINT_URL=bucket.endpoint)
        return resume(f"{bucket}/run/latest-rank{{rank}}.pt")

    source, middle, end = saved_on_4
    bucket.put("run/ep0-ba1-rank0.pt", b"an older step")
    bucket.put("run/latest-rank0.pt.symlink", b"run/ep0-ba1-rank0.pt")
    bucket.run("convert", source, f"{bucket}/run", "--shards", 3, "--latest", ranks=2)
    loaded, finished = run_job(3, resume_from_bucket)
    assert_same(loaded, middle)
    torch.testing.assert_close(finished, end, rtol=1e-3, atol=1e-5)
