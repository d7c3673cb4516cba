"""Real users of a real MinIO, each with one of the manual's policies and no more."""

import itertools
import json
import re

import pytest
from loopback import Server, error
from nodes import files_in
from program import ROOT, convert, sample

MANUAL = (ROOT / "docs/guides/bucket-rights.md").read_text()
POLICIES = [json.loads(text) for text in re.findall(r"```json\n(.*?)```", MANUAL, re.DOTALL)]
ONE_OBJECT, READING, WRITING = ([*policy["Statement"]] for policy in POLICIES)


@pytest.fixture
def user(minio, bucket):
    def user(statements, more=(), less=()):
        statements = json.loads(json.dumps(statements).replace("BUCKET", bucket.name))
        for statement in statements:
            if "s3:GetObject" in statement["Action"]:
                statement["Action"] = [action for action in (*statement["Action"], *more) if action not in less]
        return minio.new_user(statements)

    return user


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return sample(tmp_path_factory.mktemp("source") / "in", "20M", "xla-fsdp", 2, "--layers", 1)


def output_of(bucket, folder):
    """Staging objects that could not be deleted must be empty."""
    found = bucket.contents(folder)
    assert not any(data for name, data in found.items() if ".reshard-partial/" in name)
    return {name: data for name, data in found.items() if ".reshard-partial/" not in name}


def fail_at_completion(bucket, keys, *words):
    def answer(request):
        return error(503, "ServiceUnavailable") if request.kind == "complete" else request.forward(bucket.server.port)

    with Server(answer) as proxy:
        result = bucket.run(*words, "--endpoint-url", proxy.url, env=keys | {"AWS_MAX_ATTEMPTS": "1"}, status=4)
    assert "the same command resumes" in result.stderr and bucket.uploads()


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_a_named_object_needs_only_to_be_read(name, ranks, minio, bucket, user, source, tmp_path):
    whole = convert(
        source, tmp_path / "whole", "--only", "model", "--to", "torch" if name == "model.pt" else "safetensors"
    )
    url, keys = f"{bucket.fill('team/release', whole)}/{name}", user(ONE_OBJECT)
    assert "no permission to list" in bucket.run("convert", url, tmp_path / "out", env=keys, ranks=ranks).stderr
    bucket.run("verify", url, tmp_path / "out", env=keys)
    bucket.run("inspect", url, env=keys)
    bucket.run("copy", url, tmp_path / "copy", env=keys, ranks=ranks)
    assert (tmp_path / "copy" / name).read_bytes() == (whole / name).read_bytes()
    assert "s3:ListBucket" in bucket.run("inspect", f"{bucket}/team/release", env=keys, status=4).stderr


@pytest.mark.parametrize("folder", ["team", "team/run/step1000"])
def test_reading_under_one_prefix(folder, minio, bucket, user, source, tmp_path):
    url, keys = bucket.fill(folder, source), user(READING)
    for words in (("inspect", url), ("plan", url), ("digest", url), ("verify", url, source)):
        bucket.run(*words, env=keys)
    bucket.run("copy", url, tmp_path / "copy", env=keys)
    bucket.run("convert", url, tmp_path / "out", env=keys)
    assert files_in(tmp_path / "copy") == files_in(source)
    assert files_in(tmp_path / "out") == files_in(convert(source, tmp_path / "disk"))
    assert "no file or folder" in bucket.run("inspect", f"{url}/absent", env=keys, status=3).stderr
    assert "s3:PutObject" in bucket.run("copy", source, f"{bucket}/team/new", env=keys, status=4).stderr


@pytest.mark.parametrize("more", [(), ("s3:DeleteObject", "s3:ListMultipartUploadParts")], ids=["least", "tidy"])
@pytest.mark.parametrize(("folder", "ranks"), [("team", None), ("team/out", 3)])
def test_writing_resuming_and_cleaning(folder, ranks, more, minio, bucket, user, source, tmp_path):
    keys, words = user(WRITING, more), ("convert", source, f"{bucket}/{folder}", "--shards", 3)
    fail_at_completion(bucket, keys, *words)
    assert bucket.report("clean", f"{bucket}/team", env=keys)["leftovers"]
    assert not bucket.uploads() and not output_of(bucket, folder)
    assert not bucket.report("clean", f"{bucket}/team", env=keys)["leftovers"]

    fail_at_completion(bucket, keys, *words)
    assert bucket.report(*words, "--verify", env=keys, ranks=ranks)["bytes"]["resumed"] > 0
    assert output_of(bucket, folder) == files_in(convert(source, tmp_path / "disk", "--shards", 3))
    assert bucket.report(*words, env=keys)["already_done"] and not bucket.uploads()
    assert bool(bucket.keys(f"{folder}/.reshard-partial")) != bool(more)
    bucket.run("copy", f"{bucket}/{folder}", tmp_path / "back", env=keys)
    assert files_in(tmp_path / "back") == files_in(tmp_path / "disk")


def test_a_run_is_mirrored_and_converted_without_deleting(minio, bucket, user, tmp_path):
    keys = user(WRITING)
    for step in (1, 2):
        sample(tmp_path / "run", "3M", "deepspeed", 2, "--tag", f"global_step{step}", "--latest")
        bucket.run("upload", tmp_path / "run", f"{bucket}/team/run", "--once", env=keys)
        assert output_of(bucket, "team/run") == files_in(tmp_path / "run")
    words = "batch", f"{bucket}/team/run", f"{bucket}/team/evals/{{step}}", "--exec", "echo evaluating"
    assert [bucket.run(*words, env=keys).stderr.count("evaluating") for _ in range(2)] == [2, 0]
    bucket.run("verify", tmp_path / "run", f"{bucket}/team/evals/2", env=keys)


def test_two_runs_cannot_mix_without_deleting(minio, bucket, user, source):
    keys, words, parts, second = user(WRITING), ("convert", source, f"{bucket}/team/out"), itertools.count(), []

    def answer(request):
        if request.kind == "part" and next(parts) == 0:
            second.append(bucket.report(*words, "--to", "torch", env=keys, status=4))
        return request.forward(bucket.server.port)

    with Server(answer) as proxy:
        bucket.run(*words, "--endpoint-url", proxy.url, env=keys)
    assert second[0]["error"]["kind"] == "busy"


def test_an_upload_that_has_been_aborted_is_begun_again_without_the_right_to_ask(minio, bucket, user, source):
    keys, words = user(WRITING), ("convert", source, f"{bucket}/team/out")
    fail_at_completion(bucket, keys, *words)
    for key in bucket.uploads():
        for upload in bucket.s3.list_multipart_uploads(Bucket=bucket.name, Prefix=key)["Uploads"]:
            bucket.s3.abort_multipart_upload(Bucket=bucket.name, Key=key, UploadId=upload["UploadId"])
    assert "run again" in bucket.run(*words, env=keys, status=4).stderr
    bucket.run(*words, env=keys)
    bucket.run("verify", source, f"{bucket}/team/out", env=keys)


def test_a_denial_names_the_missing_action(minio, bucket, user, source):
    url = bucket.fill("team/in", source)
    assert "s3:GetObject" in bucket.run("inspect", url, env=user(WRITING, less=["s3:GetObject"]), status=4).stderr
    keys = user(WRITING, less=["s3:AbortMultipartUpload"])
    fail_at_completion(bucket, keys, "convert", source, f"{bucket}/team/out")
    assert "s3:AbortMultipartUpload" in bucket.run("clean", f"{bucket}/team", env=keys, status=4).stderr
