"""A real MinIO behind a proxy that spoils requests, or has a rank killed or stalled at one."""

import collections
import contextlib
import itertools
import random
import signal
import threading

import psutil
import pytest
from loopback import Answer, Server, error
from nodes import files_in
from program import convert, sample, start


def spoilt(fault, request, port):
    match fault:
        case "timeout":
            return request.server.closing.wait(5) and None
        case "reset":
            return None
        case "lost answer":
            return request.forward(port) and None
        case "short body":
            answer = request.forward(port)
            return Answer(answer.status, answer.body, answer.headers, cut=True) if answer.body else None
        case "flipped upload":
            request.body = request.body[:-1] + b"?" if request.command == "PUT" else request.body
            return request.forward(port)
        case "200 with an error":
            return Answer(200, b"\n \n" + error(200, "InternalError").body) if request.command != "HEAD" else None
    return error(
        *{"500": (500, "InternalError"), "502": (502, "x"), "throttled": (503, "SlowDown"), "429": (429, "x")}[fault]
    )


FAULTS = [
    "timeout",
    "reset",
    "lost answer",
    "short body",
    "flipped upload",
    "200 with an error",
    "500",
    "502",
    "throttled",
    "429",
]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    source = sample(folder / "in", "27M", "xla-fsdp", 2, "--layers", 1)
    return source, files_in(convert(source, folder / "out", "--to", "torch"))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_passes_is_retried_for_every_kind_of_request(fault, made, bucket):
    counts = collections.defaultdict(itertools.count)

    def answer(request):
        strikes = next(counts[request.kind]) in ((1,) if fault == "timeout" else (0, 2, 5))
        return spoilt(fault, request, bucket.server.port) if strikes else request.forward(bucket.server.port)

    with Server(answer) as proxy:
        words = "--to", "torch", "--endpoint-url", proxy.url, "--bucket-timeout", 1 if fault == "timeout" else 60
        bucket.run("convert", bucket.fill("in", made[0]), f"{bucket}/out", *words)
    assert set(counts) >= {"list", "get", "begin", "part", "complete", "put", "delete"}
    assert bucket.contents("out") == made[1] and not bucket.uploads()


@pytest.mark.parametrize("kind", ["list", "get", "begin", "part", "complete"])
@pytest.mark.parametrize("fault", ["reset", "short body", "throttled", "200 with an error"])
def test_a_fault_that_lasts_gives_exit_4_and_the_rerun_is_right(fault, kind, made, bucket):
    def answer(request):
        return (
            spoilt(fault, request, bucket.server.port) if request.kind == kind else request.forward(bucket.server.port)
        )

    words = "convert", bucket.fill("in", made[0]), f"{bucket}/out", "--to", "torch"
    with Server(answer) as proxy:
        result = bucket.run(*words, "--endpoint-url", proxy.url, status=4, env={"AWS_MAX_ATTEMPTS": "2"})
    assert len(result.stderr.splitlines()) == 1 and "in 2 attempts" in result.stderr
    assert bucket.get("out/reshard.json") is None
    assert "uploads are kept" in result.stderr or not bucket.uploads()
    assert ("uploads" in result.stderr) >= (kind in ("part", "complete"))
    bucket.run(*words)
    assert bucket.contents("out") == made[1] and not bucket.uploads()


def test_an_object_that_is_replaced_during_the_run_is_refused(made, bucket, tmp_path):
    gets = itertools.count()
    key = "in/rank-1-of-2-optimizer.pth"

    def answer(request):
        if request.kind == "get" and key in request.path and next(gets) == 2:
            bucket.put(key, bucket.get(key)[:-1] + b"x")
        return request.forward(bucket.server.port)

    with Server(answer) as proxy:
        result = bucket.run(
            "convert", bucket.fill("in", made[0]), tmp_path / "out", "--endpoint-url", proxy.url, status=3
        )
    assert f"{key}: has been changed during the run" in result.stderr


def test_a_damaged_source_aborts_the_uploads_and_says_so(made, bucket):
    url = bucket.fill("in", made[0])
    data = bytearray(bucket.get("in/rank-1-of-2-model.pth"))
    data[len(data) // 3] ^= 1
    bucket.put("in/rank-1-of-2-model.pth", bytes(data))
    assert "the uploads were aborted" in bucket.run("convert", url, f"{bucket}/out", status=3, ranks=2).stderr
    assert not bucket.keys("out") and not bucket.uploads()


def ranks_of(job):
    return [psutil.Process(job.pid), *psutil.Process(job.pid).children()][-3:]


@pytest.mark.parametrize(("ranks", "how", "points"), [(None, "kill", 40), (3, "kill", 12), (3, "stall", 4)])
def test_latest_names_a_whole_checkpoint_wherever_a_rank_is_killed_or_stalls(ranks, how, points, bucket, tmp_path):
    """The proxy is the reader that polls: it looks after each request, which is as often as anything can change."""
    source = sample(tmp_path / "in", "300K", "deepspeed", 2)
    whole = {
        f"global_step{n}": files_in(
            convert(source, tmp_path / f"{n}", "--shards", 3, "--tag", f"global_step{n}") / f"global_step{n}"
        )
        for n in (1, 2)
    }
    chance, lock, lies = random.Random(3), threading.Lock(), []

    def go(folder, strike_at):
        bucket.run("copy", tmp_path / "1", f"{bucket}/{folder}")
        numbers = itertools.count()

        def answer(request):
            with lock:
                answer = request.forward(bucket.server.port)
                if request.command != "GET" and "/latest" in request.path + "/latest" * (request.kind == "delete"):
                    tag = bucket.get(f"{folder}/latest").decode()
                    if any(bucket.get(f"{folder}/{tag}/{name}") != data for name, data in whole[tag].items()):
                        lies.append((strike_at, request.path))
                if next(numbers) == strike_at:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        chance.choice(ranks_of(job)).send_signal(signal.SIGKILL if how == "kill" else signal.SIGSTOP)
                return answer

        words = "convert", source, f"{bucket}/{folder}", "--shards", 3, "--tag", "global_step2", "--latest"
        more = ["--stall-timeout", 3] if how == "stall" else []
        with (
            Server(answer) as proxy,
            start(*words, *more, "--endpoint-url", proxy.url, ranks=ranks, env=bucket.environment) as job,
        ):
            status = job.wait(120)
        tag = bucket.get(f"{folder}/latest").decode()
        assert {k: v for k, v in bucket.contents(f"{folder}/{tag}").items() if k in whole[tag]} == whole[tag]
        bucket.run(*words)
        bucket.run("clean", f"{bucket}/{folder}")
        assert bucket.contents(folder) == files_in(tmp_path / "1") | files_in(tmp_path / "2")
        return next(numbers), status

    requests, _ = go("clean", None)
    statuses = [go(f"run{n}", n)[1] for n in chance.sample(range(requests - 1), min(points, requests - 1))]
    assert not lies and not bucket.uploads()
    assert sum(status != 0 for status in statuses) >= len(statuses) * 3 // 4


def interrupt(bucket, words, parts):
    """Kills it once that many parts have been stored."""
    stored = itertools.count(1)

    def answer(request):
        answer = request.forward(bucket.server.port)
        if request.kind == "part" and next(stored) == parts:
            job.kill()
        return answer

    with (
        Server(answer) as proxy,
        start(*words, "--threads", 2, "--endpoint-url", proxy.url, env=bucket.environment) as job,
    ):
        assert job.wait(120) == -signal.SIGKILL


@pytest.mark.parametrize("then", [None, 3])
def test_a_run_killed_at_80_percent_redoes_at_most_30(then, bucket, tmp_path):
    source = sample(tmp_path / "in", "318M", "xla-fsdp", 2)
    words = "convert", source, f"{bucket}/out", "--to", "torch"
    interrupt(bucket, words, 33)
    done = bucket.report(*words, ranks=then)["bytes"]
    assert done["written"] <= 0.3 * (done["written"] + done["resumed"])
    assert bucket.contents("out") == files_in(convert(source, tmp_path / "disk", "--to", "torch"))


def test_other_options_start_afresh_and_clean_aborts_only_our_uploads(made, bucket):
    words = "convert", made[0], f"{bucket}/evals/out"
    for key in ("evals/out/model.pt.bak", "evals/theirs"):
        bucket.s3.create_multipart_upload(Bucket=bucket.name, Key=key)
    theirs = sorted(bucket.uploads())
    interrupt(bucket, (*words, "--to", "torch"), 2)
    assert bucket.report("clean", str(bucket), "--dry-run")["leftovers"][0]["uploads"] >= 2
    assert len(bucket.uploads()) > 2
    bucket.run("clean", f"{bucket}/evals")
    assert (sorted(bucket.uploads()), bucket.keys()) == (theirs, [])

    interrupt(bucket, words, 2)
    assert "starting afresh" in bucket.run(*words, "--to", "torch").stderr
    assert (sorted(bucket.uploads()), bucket.contents("evals/out")) == (theirs, made[1])


def test_a_half_published_output_is_no_source(made, bucket, tmp_path):
    def answer(request):
        is_last = request.kind == "complete" and "model.pt" in request.path
        return error(503, "ServiceUnavailable") if is_last else request.forward(bucket.server.port)

    words = "convert", made[0], f"{bucket}/out", "--to", "torch"
    with Server(answer) as proxy:
        bucket.run(*words, "--endpoint-url", proxy.url, status=4, env={"AWS_MAX_ATTEMPTS": "1"})
    assert bucket.get("out/optimizer.pt")
    for command in (("inspect",), ("convert", tmp_path / "a"), ("copy", tmp_path / "b")):
        result = bucket.run(command[0], f"{bucket}/out", *command[1:], status=3)
        assert "has not finished" in result.stderr and "model.pt" in result.stderr
    bucket.run(*words)
    bucket.run("verify", made[0], f"{bucket}/out")


def test_two_runs_cannot_mix(made, bucket):
    words = "convert", made[0], f"{bucket}/out"
    second = []

    def answer(request):
        if request.kind == "complete" and "model.pt" in request.path:
            second.append(bucket.report(*words, "--to", "torch", "--only", "model", status=4))
        return request.forward(bucket.server.port)

    with Server(answer) as proxy:
        bucket.run(*words, "--to", "torch", "--endpoint-url", proxy.url)
    assert second[0]["error"]["kind"] == "busy" and bucket.contents("out") == made[1]
