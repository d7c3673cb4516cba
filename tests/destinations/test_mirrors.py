"""`copy` and `upload` go by content, and `batch` and `upload` miss no step."""

import itertools
import json
import os
import shutil
import signal
import stat
import zipfile

import pytest
import torch
from cases import case
from loopback import Server, error
from program import contents, flip_bit, report, run, sample, start, wait_until

LONG_AGO = (1_700_000_000,) * 2


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"w": torch.full((3000,), float(value))}, path)
    return path


def age(folder):
    for path in folder.rglob("*"):
        os.utime(path, LONG_AGO)


def states(*words, **how):
    return {step["name"]: step["state"] for step in report(*words, **how)["steps"]}


@pytest.mark.parametrize("in_bucket", [False, True])
def test_a_mirror_with_other_weights_of_the_same_size_is_not_taken_for_equal(in_bucket, bucket, tmp_path):
    save(tmp_path / "first/step1/model.pt", 1)
    save(tmp_path / "second/step1/model.pt", 2)
    age(tmp_path / "second")
    mirror, how = f"{bucket}/mirror" if in_bucket else tmp_path / "mirror", {"env": bucket.environment}
    assert states("upload", tmp_path / "first", mirror, "--once", **how) == {"step1": "written"}
    assert states("upload", tmp_path / "first", mirror, "--once", **how) == {"step1": "skipped"}
    assert states("upload", tmp_path / "second", mirror, "--once", status=2, **how) == {"step1": "failed"}
    run("verify", tmp_path / "first/step1", mirror, **how)


def flip_in_a_tensor(path):
    """Finds its first zip member of tensor data, wherever that zip lies in the file."""
    data = path.read_bytes()
    header = data.rindex(b"PK\3\4", 0, data.index(b"/data/0"))
    name, extra = (int.from_bytes(data[header + at : header + at + 2], "little") for at in (26, 28))
    flip_bit(path, header + 30 + name + extra)


@pytest.mark.parametrize("kept", ["alone", "an older step", "deep in a folder"])
@pytest.mark.parametrize(
    ("name", "glob"),
    [
        ("xla-fsdp/torchacc-flat-adamw-w4", "rank-2*optimizer.pth"),
        ("dcp/fsdp2-llama-tied-w3", "__1_0.distcp"),
        ("composer/tar_zero2_ws2", "ep*rank1.pt.tar"),
        ("dcp/hf-trainer-w2", "rng_state_1.pth"),
    ],
)
def test_a_copy_checks_the_checksums_in_the_source_s_own_files(name, glob, kept, tmp_path):
    source = tmp_path / "in"
    folder = {"alone": source, "an older step": source / "step1", "deep in a folder": source / "a/b/step1"}[kept]
    (damaged,) = case(name).input.rglob(glob)
    shutil.copytree(damaged.parent, folder, copy_function=shutil.copyfile)
    if kept != "alone":
        save(folder.with_name("step2") / "model.pt", 1)
        folder.with_name("latest").symlink_to("step2")
    run("copy", source, tmp_path / "sound")
    assert contents(tmp_path / "sound") == contents(source)
    flip_in_a_tensor(folder / damaged.name)
    assert damaged.name in run("copy", source, tmp_path / "out", status=3).stderr
    assert not (tmp_path / "out").exists()


def test_a_copy_checks_deflated_members_and_reads_each_byte_about_once(tmp_path):
    source = sample(tmp_path / "in", "20M", "xla-fsdp", 2)
    (source / "reshard.json").unlink()
    done = report("copy", source, tmp_path / "sound", ranks=2)["bytes"]
    assert done["read"] <= 1.02 * done["written"]
    with zipfile.ZipFile(source / "extra.bin", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", os.urandom(9999))
    flip_bit(source / "extra.bin")
    assert "extra.bin" in run("copy", source, tmp_path / "out", status=3).stderr


def test_latest_never_moves_to_a_step_whose_checksum_fails(tmp_path):
    save(tmp_path / "run/step1/model.pt", 1)
    flip_in_a_tensor(save(tmp_path / "run/step2/model.pt", 2))
    found = states("upload", tmp_path / "run", tmp_path / "mirror", "--once", status=3)
    assert found == {"step1": "written", "step2": "failed"} and os.readlink(tmp_path / "mirror/latest") == "step1"


@pytest.mark.parametrize("command", ["upload", "batch"])
@pytest.mark.parametrize("replaces", [False, True])
def test_a_watcher_notices_a_step_that_was_saved_again(command, replaces, tmp_path):
    for step in (1, 2):
        save(tmp_path / f"run/step{step}/model.pt", step)
    target = [tmp_path / "out"] if command == "upload" else [tmp_path / "out/{name}", "--watch"]
    words = "--interval", 0.05, "--settle", 0, *["--overwrite"] * replaces
    with start(command, tmp_path / "run", *target, *words) as watcher:
        wait_until(lambda: "step 2: written" in watcher.stderr.readline())
        save(tmp_path / "saving/model.pt", 9).rename(tmp_path / "run/step1/model.pt")
        wait_until(lambda: f"step 1: {'written' if replaces else 'failed'}" in watcher.stderr.readline())
        watcher.send_signal(signal.SIGTERM)
        assert watcher.wait(60) == (75 if command == "batch" else 0 if replaces else 2)
    run("verify", tmp_path / "run/step1", tmp_path / "out/step1", status=0 if replaces else 1)


def test_steps_of_one_number_are_all_handled_or_all_named(tmp_path):
    names = ["epoch=0-step=100.ckpt", "epoch=0-step=100-v1.ckpt"]
    for value, name in enumerate(names):
        save(tmp_path / "run" / name, value)
    assert states("batch", tmp_path / "run", tmp_path / "both/{name}") == dict.fromkeys(names, "written")
    assert states("upload", tmp_path / "run", tmp_path / "mirror", "--once") == dict.fromkeys(names, "written")
    for name in names:
        run("verify", tmp_path / "run" / name, tmp_path / "both" / name)
        assert (tmp_path / "mirror" / name).read_bytes() == (tmp_path / "run" / name).read_bytes()
    for words in (["batch", tmp_path / "one/{step}"], ["batch", "{step}", "--list"], ["inspect", "--step", 100]):
        assert names[1] in run(words[0], tmp_path / "run", *words[1:]).stderr


def test_upload_takes_whole_steps_that_the_pointer_has_not_reached_but_does_not_point_to_them(tmp_path):
    for step in (1, 2, 3):
        save(tmp_path / f"run/step{step}/model.pt", step)
    (tmp_path / "run/latest").symlink_to("step1")
    words = "upload", tmp_path / "run", tmp_path / "mirror", "--once"
    assert states(*words) == {"step1": "written", "step2": "written", "step3": "waiting"}
    age(tmp_path / "run")
    assert states(*words) == {"step1": "skipped", "step2": "skipped", "step3": "written"}
    assert os.readlink(tmp_path / "mirror/latest") == "step1"


def test_a_mirror_keeps_an_optimizer_that_was_pruned_from_the_step(tmp_path):
    (sample(tmp_path / "run/step1", "30K", "torch") / "reshard.json").unlink()
    words = "upload", tmp_path / "run", tmp_path / "mirror", "--once", "--overwrite"
    run(*words)
    before = contents(tmp_path / "mirror")
    (tmp_path / "run/step1/optimizer.pt").unlink()
    assert "the mirror keeps 'optimizer.pt'" in run(*words).stderr
    assert contents(tmp_path / "mirror") == before


@pytest.mark.parametrize("exists", [False, True])
def test_a_copy_keeps_permissions(exists, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    modes = {"model.pt": 0o600, "run.sh": 0o755, "private/notes.txt": 0o444, "private": 0o700}
    save(source / "model.pt", 1)
    (source / "private").mkdir()
    for name, mode in modes.items():
        (source / name).touch()
        (source / name).chmod(mode)
    source.chmod(0o750)
    if exists:
        out.mkdir(0o711)
    run("copy", source, out, ranks=2)
    found = {name: stat.S_IMODE((out / name).stat().st_mode) for name in [*modes, "."]}
    assert found == modes | {".": 0o711 if exists else 0o750}


@pytest.mark.parametrize("key", ["out/model.safetensors", "out/reshard.json"])
def test_an_object_that_another_program_has_just_written_stays(key, bucket, tmp_path):
    theirs = bucket.s3.create_multipart_upload(Bucket=bucket.name, Key=key)["UploadId"]

    def answer(request):
        if key in request.path and request.kind in ("complete", "put"):
            bucket.put(key, b"theirs")
            if request.headers["if-none-match"] == "*":  # Not every MinIO looks at it when an upload is completed.
                return error(412, "PreconditionFailed")
        return request.forward(bucket.server.port)

    with Server(answer) as proxy:
        words = "convert", sample(tmp_path / "in", "1M", "dcp", 2), f"{bucket}/out", "--endpoint-url", proxy.url
        assert "another program" in bucket.run(*words, status=4).stderr
    assert bucket.contents("out") == {key[4:]: b"theirs"} and bucket.uploads() == [key]
    bucket.s3.list_parts(Bucket=bucket.name, Key=key, UploadId=theirs)


def test_a_service_without_conditional_writes_is_written_to_all_the_same(bucket, tmp_path):
    refused = itertools.count()

    def answer(request):
        if "if-none-match" in request.headers and next(refused) >= 0:
            return error(501, "NotImplemented")
        return request.forward(bucket.server.port)

    source = sample(tmp_path / "in", "1M", "dcp", 2)
    with Server(answer) as proxy:
        bucket.run("convert", source, f"{bucket}/out", "--endpoint-url", proxy.url)
    assert next(refused) > 0 and json.loads(bucket.get("out/reshard.json"))["format"] == "safetensors"
    bucket.run("verify", source, f"{bucket}/out")
