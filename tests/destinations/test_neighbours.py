"""What lies beside a checkpoint neither stops the run nor vanishes."""

import os
import shutil

import pytest
from cases import case
from program import contents, report, run, sample

# Root reads everything, unless it gives up the two capabilities for that.
PLAINLY = {"launcher": ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []}


def close(path, how):
    if how == "denied":
        path.chmod(0)
    else:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        path.symlink_to("/purged/scratch")


@pytest.mark.parametrize("how", ["denied", "dangling"])
@pytest.mark.parametrize("command", ["convert", "copy"])
@pytest.mark.parametrize("name", ["hf/bin-sharded", "deepspeed/z2-bf16-w4", "dcp/hf-trainer-w2", "torch/views"])
def test_what_cannot_be_read_and_is_not_needed_is_named(name, command, how, tmp_path):
    case(name).copy_to(source := tmp_path / "in")
    (source / "lost+found").mkdir()
    (source / "train.log").write_text("private")
    for neighbour in ("lost+found", "train.log"):
        close(source / neighbour, how)
    (tmp_path / "out/lost+found").mkdir(0, parents=True)
    said = run(command, source, tmp_path / "out", **PLAINLY).stderr
    assert "'lost+found', which" in said and "'train.log', which" in said
    assert report("verify", case(name).input, tmp_path / "out", **PLAINLY)["ok"]
    run("clean", tmp_path, **PLAINLY)


@pytest.mark.parametrize("how", ["denied", "dangling"])
@pytest.mark.parametrize("command", ["convert", "copy"])
@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("dcp/hf-trainer-w2", "optimizer_0"),
        ("dcp/hf-trainer-w2", "scheduler.pt"),
        ("dcp/fsdp2-llama-tied-w3", "__1_0.distcp"),
        ("deepspeed/hf-trainer-z3-bf16-w2", "global_step*"),
        ("xla-fsdp/torchacc-flat-adamw-w4", "rank-*-optimizer.pth"),
        ("hf/bin-sharded", "config.json"),
    ],
)
def test_what_the_checkpoint_needs_is_an_error(name, part, command, how, tmp_path):
    source = case(name).copy_to(tmp_path / "in")
    paths = sorted(source.glob(part))
    for path in paths:
        close(path, how)
    said = run(command, source, tmp_path / "out", status=4 if how == "denied" else 3, **PLAINLY).stderr
    assert any(path.name in said for path in paths) and ("denied" if how == "denied" else "leads nowhere") in said
    assert not (tmp_path / "out").exists()


def test_a_lost_optimizer_does_not_stop_an_export_of_the_weights(tmp_path):
    source = sample(tmp_path / "in", "30K", "safetensors")
    close(source / "optimizer.safetensors", "dangling")
    assert "optimizer.safetensors" in run("convert", source, tmp_path / "out", status=3).stderr
    assert "optimizer.safetensors" in run("convert", source, tmp_path / "out", "--only", "model").stderr


def test_a_run_is_not_copied_without_a_file_of_an_older_step(tmp_path):
    for step in (1, 2):
        (sample(tmp_path / f"run/step{step}", "30K", "torch", None, "--latest") / "reshard.json").unlink()
    close(tmp_path / "run/step1/optimizer.pt", "dangling")
    assert "step1/optimizer.pt" in run("copy", tmp_path / "run", tmp_path / "out", status=3).stderr


def test_a_link_that_leads_nowhere_is_not_replaced_unasked(tmp_path):
    source, out = sample(tmp_path / "in", "30K", "torch"), tmp_path / "out"
    out.symlink_to("unmounted")
    assert "leads nowhere" in run("convert", source, out, status=2).stderr
    (tmp_path / "unmounted").mkdir()
    (out / "model.safetensors").symlink_to("gone")
    run("convert", source, out, status=2)
    run("convert", source, out, "--overwrite")
    assert contents(out)["model.safetensors"]
