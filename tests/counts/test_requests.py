"""Far storage costs by the request. A real MinIO lies behind a proxy that counts them."""

import collections
import threading

import pytest
from loopback import Server
from nodes import files_in
from program import ROOT, contents, convert, run, sample


def requests_of(bucket, *words, **how):
    """How many of each kind the command makes, apart from those for its lease and journal."""
    kinds = []

    def answer(request):
        kinds.append("own" if "reshard-" in request.path else request.kind)
        return request.forward(bucket.server.port)

    with Server(answer) as proxy:
        bucket.run(*words, "--endpoint-url", proxy.url, **how)
    return collections.Counter(kind for kind in kinds if kind != "own")


@pytest.fixture(scope="module")
def wide_dcp(tmp_path_factory):
    """About 1,600 chunks in 8 files."""
    return sample(tmp_path_factory.mktemp("wide") / "in", "64M", "dcp", 8, "--only", "model", "--layers", 100)


@pytest.mark.parametrize("command", ["inspect", "plan"])
def test_a_listing_makes_no_request_for_each_chunk(command, wide_dcp, bucket):
    url = bucket.fill("in", wide_dcp)
    assert requests_of(bucket, command, url)["get"] <= 40
    assert bucket.run(command, url).stdout == run(command, wide_dcp).stdout.replace(str(wide_dcp), url)


@pytest.mark.parametrize("command", ["copy", "convert"])
def test_small_chunks_share_their_requests(command, wide_dcp, bucket, tmp_path):
    assert requests_of(bucket, command, bucket.fill("in", wide_dcp), tmp_path / "out")["get"] <= 130
    assert contents(tmp_path / "out") == contents(wide_dcp if command == "copy" else convert(wide_dcp, tmp_path / "to"))


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_small_file_takes_one_request(ranks, bucket, tmp_path):
    source = sample(tmp_path / "in", "2M", "xla-fsdp", 64, "--layers", 1)
    (source / "empty").touch()
    requests = requests_of(bucket, "copy", source, f"{bucket}/out", ranks=ranks)
    assert bucket.contents("out") == files_in(source)
    assert requests.pop("put") == len(files_in(source))
    assert set(requests) == {"list"} and requests["list"] <= 3


@pytest.mark.parametrize("ranks", [None, 3])
def test_small_objects_appear_after_all_parts_and_markers_after_those(ranks, bucket, tmp_path):
    source = sample(tmp_path / "in", "20M", "dcp", 2)
    for number in range(20):
        (source / f"note{number}.txt").write_text("a")
    stages = []

    def answer(request):
        response = request.forward(bucket.server.port)
        if request.kind in ("part", "complete", "put") and "reshard-" not in request.path:
            stages.append(0 if request.kind == "part" else 2 if request.path.endswith((".metadata", ".json")) else 1)
        return response

    with Server(answer) as proxy:
        bucket.run("copy", source, f"{bucket}/out", "--endpoint-url", proxy.url, ranks=ranks)
    assert stages == sorted(stages) and set(stages) == {0, 1, 2}


def test_a_copy_lists_its_source_once_and_asks_once_for_a_small_file(bucket, tmp_path):
    source = sample(tmp_path / "in", "200K", "xla-fsdp", 16, "--layers", 1)
    requests = requests_of(bucket, "copy", bucket.fill("in", source), tmp_path / "out")
    assert requests == {"list": 1, "get": len(files_in(source))}


@pytest.mark.parametrize("into_bucket", [False, True])
def test_cutting_columns_fetches_each_row_once(into_bucket, bucket, tmp_path):
    source = sample(tmp_path / "in", "160M", "torch", None, "--only", "model", "--layers", 4)
    words = "--to", "per-rank", "--tp", 8, "--rules", ROOT / "bench/sources/columns.json"
    output = f"{bucket}/out" if into_bucket else tmp_path / "out"
    assert bucket.report("convert", bucket.fill("in", source), output, *words)["bytes"]["read"] <= 1.25 * 160 * 2**20
    found = bucket.contents("out") if into_bucket else files_in(output)
    assert found == files_in(convert(source, tmp_path / "in-turn", *words, "--sequential"))


@pytest.mark.parametrize("command", ["copy", "convert"])
def test_32_requests_are_in_flight(command, bucket, tmp_path):
    url = bucket.fill("in", sample(tmp_path / "in", "280M", "safetensors", None, "--only", "model", "--layers", 4))
    all_wait, met = threading.Barrier(32, timeout=60), threading.Event()

    def answer(request):
        first, _, last = request.headers.get("range", "bytes=0-0").removeprefix("bytes=").partition("-")
        if int(last) - int(first) > 2**21 and not met.is_set():
            all_wait.wait()
            met.set()
        return request.forward(bucket.server.port)

    with Server(answer) as proxy:
        bucket.run(command, url, tmp_path / "out", "--no-sync", "--endpoint-url", proxy.url)
    assert met.is_set()
