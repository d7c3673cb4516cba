"""Conversions and copies between disks and a real MinIO."""

import os
import signal
import time

import pytest
import torch
from cases import case, cases
from loopback import Server
from nodes import files_in
from program import contents, convert, sample, start, wait_until
from rows import ROWS

ODD = "a b+c/é 模型=&%41"
READ_ONLY = [cases(f"{format}/*")[0] for format in ("olmo-local", "olmo-core", "smp")]


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_every_format_has_the_same_bytes_in_a_bucket_as_on_disk(row, ranks, bucket, tmp_path):
    on_disk = row.write(tmp_path / "disk")
    source = row.copy_source(on_disk)
    inside = "" if source == tmp_path / "source" else f"/{source.relative_to(tmp_path / 'source')}"
    bucket.run("copy", tmp_path / "source", f"{bucket}/{ODD}/in", ranks=ranks)
    words = "--to", row.format, *row.options
    bucket.run("convert", source, f"{bucket}/{ODD}/up", *words, ranks=ranks)
    bucket.run("convert", f"{bucket}/{ODD}/in{inside}", f"{bucket}/{ODD}/across", *words, ranks=ranks)
    assert bucket.contents(f"{ODD}/up") == bucket.contents(f"{ODD}/across") == files_in(on_disk)
    bucket.run("convert", f"{bucket}/{ODD}/up", tmp_path / "down", ranks=ranks)
    assert contents(tmp_path / "down") == contents(convert(on_disk, tmp_path / "back"))
    assert not bucket.uploads()


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize("stored", [*READ_ONLY, case("composer/mono_gzip")], ids=str)
def test_formats_that_are_only_read_are_read_from_a_bucket(stored, ranks, bucket, tmp_path):
    source = stored.copy_to(tmp_path / "in")
    url = f"{bucket.fill(ODD, tmp_path / 'in')}/{source.relative_to(tmp_path / 'in')}".removesuffix("/.")
    bucket.run("convert", url, tmp_path / "out", ranks=ranks)
    stored.assert_export(tmp_path / "out")


@pytest.mark.parametrize(("ranks", "transport"), [(None, "auto"), (3, "direct"), (3, "mpi")])
@pytest.mark.parametrize("format", ["torch", "hdf5"])
def test_several_ranks_feed_one_object_whose_checksums_span_its_parts(format, ranks, transport, bucket, tmp_path):
    source = sample(tmp_path / "in", "100M", "xla-fsdp", 2, "--largest", "26M")
    words = "--to", format, "--transport", transport, "--verify"
    result = bucket.report("convert", bucket.fill("in", source), f"{bucket}/out", *words, ranks=ranks)
    assert bucket.contents("out") == files_in(convert(source, tmp_path / "disk", "--to", format))
    assert result["bytes"]["written"] == sum(file["size"] for file in result["files"])


@pytest.mark.parametrize("ranks", [None, 3])
def test_more_than_a_page_of_objects(ranks, bucket, tmp_path):
    source = sample(tmp_path / "in", "1M", "xla-fsdp", 520, "--layers", 1)
    bucket.run("copy", source, f"{bucket}/in", ranks=ranks)
    assert len(bucket.keys("in/")) == 1041
    bucket.run("convert", f"{bucket}/in", tmp_path / "out", ranks=ranks)
    assert contents(tmp_path / "out") == contents(convert(source, tmp_path / "disk"))


@pytest.mark.parametrize("format", ["dcp", "deepspeed", "xla-fsdp", "torch", "hdf5"])
def test_only_what_is_needed_is_fetched(format, bucket, tmp_path):
    url = bucket.fill("in", sample(tmp_path / "in", "60M", format, 4, "--layers", 4))
    fetched = []

    def count(request):
        answer = request.forward(bucket.server.port)
        fetched.append(len(answer.body))
        return answer

    with Server(count) as proxy:
        words = "--endpoint-url", proxy.url, "--scratch", "/nonexistent"
        model = bucket.report("inspect", url, *words)["model"]["bytes"]
        metadata = sum(fetched)
        fetched.clear()
        bucket.run("convert", url, tmp_path / "out", "--only", "model", *words)
    assert metadata < 0.05 * model
    assert model <= sum(fetched) <= 1.1 * model + metadata


@pytest.mark.parametrize("writer", ["torch", "reshard"])
def test_opening_an_archive_takes_a_few_requests_however_many_tensors_it_has(writer, bucket, tmp_path):
    model = torch.nn.Sequential(*(torch.nn.Linear(90, 90) for _ in range(60)))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(90)).sum().backward()
    optimizer.step()
    (source := tmp_path / "in").mkdir()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, source / "all.pt")
    source = source if writer == "torch" else convert(source, tmp_path / "ours", "--to", "torch")
    url, requests = bucket.fill("in", source), []
    with Server(lambda request: requests.append(request.kind) or request.forward(bucket.server.port)) as proxy:
        bucket.run("inspect", url, "--endpoint-url", proxy.url)
    assert requests.count("get") <= 30
    bucket.run("verify", source, url)


def test_a_finished_checkpoint_is_recognised_and_never_overwritten(bucket, tmp_path):
    words = "convert", sample(tmp_path / "in", "1M", "xla-fsdp", 2), f"{bucket}/out/"
    bucket.run(*words)
    before = bucket.contents("out")
    assert bucket.report(*words)["already_done"]
    assert "ever overwritten" in bucket.run(*words, "--dtype", "bf16", "--overwrite", status=2).stderr
    assert bucket.contents("out") == before


def test_links_become_symlink_objects_and_links_again(bucket, tmp_path):
    stored = case("composer/tar_zero2_ws2")
    stored.copy_to(tmp_path / "run")
    links = {path.relative_to(tmp_path / "run"): os.readlink(path) for path in (tmp_path / "run").rglob("latest*")}
    (tmp_path / "run/empty").write_bytes(b"")
    bucket.run("copy", tmp_path / "run", f"{bucket}/a/run")
    bucket.run("copy", f"{bucket}/a/run", f"{bucket}/b")
    bucket.run("copy", f"{bucket}/b", tmp_path / "back")
    assert links and contents(tmp_path / "back") == contents(tmp_path / "run")
    for link, target in links.items():
        assert bucket.get(f"b/{link}.symlink").decode() == os.path.normpath(f"b/{link.parent}/{target}")
        assert os.readlink(tmp_path / "back" / link) == target


def test_latest_never_goes_back_unless_it_is_allowed_to(bucket, tmp_path):
    source = sample(tmp_path / "in", "1M", "dcp", 2)
    for step, more, status, named in [
        (20, [], 0, 20),
        (10, [], 2, 20),
        (30, [], 0, 30),
        (10, ["--allow-rewind"], 0, 10),
    ]:
        bucket.run("copy", source, f"{bucket}/run/step{step}", "--latest", *more, status=status)
        assert bucket.get("run/latest.symlink") == f"run/step{named}".encode()
    assert [step["latest"] for step in bucket.report("inspect", f"{bucket}/run")["steps"]] == [True, False, False]
    bucket.run("batch", f"{bucket}/run", f"{bucket}/evals/{{step}}")
    bucket.run("verify", source, f"{bucket}/evals/30")


def test_the_rate_limit_holds_for_all_ranks_together(bucket, tmp_path):
    """Only the least time is tested, which no load on the machine can shorten."""
    source = sample(tmp_path / "in", "6M", "xla-fsdp", 3)
    began = time.monotonic()
    bucket.run("copy", source, f"{bucket}/out", "--bwlimit", "3M", ranks=3)
    assert time.monotonic() - began >= 2


def test_the_uploader_follows_a_run_and_finishes_what_is_pending(bucket, tmp_path):
    def save(step):
        sample(tmp_path / "run", "9M", "deepspeed", 2, "--tag", f"global_step{step}", "--latest")

    words = "upload", tmp_path / "run", f"{bucket}/run", "--no-mpi", "--interval"
    with start(*words, 0.1, env=bucket.environment) as uploader:
        save(1)
        wait_until(lambda: bucket.get("run/latest") == b"global_step1")
        uploader.send_signal(signal.SIGSTOP)
        save(2)
        save(3)
        (tmp_path / "run/global_step4").mkdir()
        (tmp_path / "run/global_step4/mp_rank_00_model_states.pt").write_bytes(b"PK half")
        uploader.send_signal(signal.SIGTERM)
        uploader.send_signal(signal.SIGCONT)
        assert (uploader.wait(60), uploader.stdout.read()) == (0, "3 written, 0 skipped, 1 waiting, 0 failed\n")
    whole = {name: data for name, data in files_in(tmp_path / "run").items() if "step4" not in name}
    assert bucket.contents("run") == whole
    assert bucket.run(*words, 1, "--once").stdout.startswith("0 written, 3 skipped")
    assert bucket.get("run/latest") == b"global_step3"


def test_the_uploader_keeps_composers_convention(bucket, tmp_path):
    stored = case("composer/tar_zero2_ws2")
    stored.copy_to(tmp_path / "in")
    folder = next((tmp_path / "in").rglob("ep*.tar")).parent
    bucket.run("upload", folder, f"{bucket}/run", "--once")
    assert (
        bucket.get("run/latest-rank1.pt.tar.symlink").decode() == f"run/{os.readlink(folder / 'latest-rank1.pt.tar')}"
    )
    bucket.run("convert", f"{bucket}/run", tmp_path / "out")
    stored.assert_export(tmp_path / "out")
