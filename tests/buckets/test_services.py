"""What other services do, as their documents tell it, played by a proxy in front of a real server."""

import base64
import collections
import itertools
import re
import secrets
import sys
import time
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from buckets import KEY, SECRET, Minio
from loopback import Answer, Server, error
from nodes import files_in
from program import convert, sample

NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    source = sample(folder / "in", "20M", "xla-fsdp", 2, "--layers", 1)
    return source, files_in(convert(source, folder / "out"))


def forward_as(request, path, bucket):
    """Sends it on under another path, and so with a new signature."""
    unwanted = "authorization", "host", "x-amz-date", "x-amz-content-sha256", "x-amz-security-token", "content-length"
    headers = {
        k.lower().replace("x-goog-", "x-amz-"): v for k, v in request.headers.items() if k.lower() not in unwanted
    }
    signed = AWSRequest(request.command, bucket.endpoint + path, headers, request.body)
    S3SigV4Auth(Credentials(KEY, SECRET), "s3", "us-east-1").add_auth(signed)
    request.path, request.headers = path, dict(signed.headers)
    return request.forward(bucket.server.port)


def write_through(answer, bucket, made, *words, scheme="s3", **how):
    with Server(answer) as proxy:
        url = proxy.url.replace("127.0.0.1", "localhost")
        return bucket.run("convert", made[0], f"{scheme}://{bucket.name}/out", "--endpoint-url", url, *words, **how)


def failing_completion(answer):
    return lambda request: error(503, "ServiceUnavailable") if request.kind == "complete" else answer(request)


def test_upload_ids_that_are_spelt_anew_in_each_answer(made, bucket):
    begun = itertools.count()

    def alias(found):
        return b"<UploadId>" + base64.b32encode(secrets.token_bytes(5) + found[1]).rstrip(b"=") + b"</UploadId>"

    def answer(request):
        url, kind = urlsplit(request.path), request.kind
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        if spelt := query.get("uploadId"):
            query["uploadId"] = base64.b32decode(spelt + "=" * (-len(spelt) % 8))[5:].decode()
        response = forward_as(request, f"{url.path}?{urlencode(query, quote_via=quote)}", bucket)
        response.body = re.sub(rb"<UploadId>(.*?)</UploadId>", alias, response.body)
        return None if kind == "begin" and next(begun) == 0 else response

    write_through(failing_completion(answer), bucket, made, status=4, env={"AWS_MAX_ATTEMPTS": "2"})
    assert "resumed after" in write_through(answer, bucket, made).stderr
    assert bucket.contents("out") == made[1] and not bucket.uploads()


def test_a_service_that_wants_the_bucket_in_its_host_name(made, bucket):
    def answer(request):
        if not request.headers["host"].startswith(f"{bucket.name}."):
            return error(400, "PathStyleRequestNotAllowed")
        return forward_as(request, f"/{bucket.name}{request.path}", bucket)

    assert "--addressing-style virtual" in write_through(answer, bucket, made, status=4).stderr
    write_through(answer, bucket, made, "--dst-addressing-style", "virtual")
    assert bucket.contents("out") == made[1]


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_range_that_is_answered_with_200(ignores_ranges, made, bucket, tmp_path):
    def answer(request):
        if ignores_ranges and request.kind == "get":
            del request.headers["range"]
            return forward_as(request, request.path, bucket)
        response = request.forward(bucket.server.port)
        if response.status == 206 and dict(response.headers)["Content-Range"].endswith(f"/{len(response.body)}"):
            return Answer(200, response.body, [pair for pair in response.headers if pair[0] != "Content-Range"])
        return response

    with Server(answer) as proxy:
        words = "copy", bucket.fill("in", made[0]), tmp_path / "out", "--endpoint-url", proxy.url
        result = bucket.run(*words, status=4 * ignores_ranges)
    assert "the whole object" in result.stderr if ignores_ranges else files_in(tmp_path / "out") == files_in(made[0])


def test_a_default_region_is_only_a_first_guess(made, tmp_path):
    with Minio(tmp_path / "server", MINIO_SITE_REGION="eu-north-1") as server:
        bucket = server.new_bucket()
        bucket.run("convert", made[0], f"{bucket}/out", env={"AWS_DEFAULT_REGION": "us-west-2"})
        assert bucket.contents("out") == made[1]


@pytest.mark.parametrize("sends_spaces", [False, True])
def test_a_slow_completion_is_waited_for(sends_spaces, made, bucket):
    """With spaces it outlasts even the longer patience for a completion, at less than a byte a second."""
    completions = collections.Counter()

    def answer(request):
        response = request.forward(bucket.server.port)
        if request.kind != "complete":
            return response
        completions[request.path] += 1
        if not sends_spaces:
            time.sleep(3)
            return response
        request.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(response.body) + 6}\r\n\r\n".encode())
        for _ in range(6):
            time.sleep(2)
            request.wfile.write(b" ")
        request.wfile.write(response.body)
        return time.sleep(1)

    write_through(answer, bucket, made, "--bucket-timeout", 1)
    assert set(completions.values()) == {1} and bucket.contents("out") == made[1]


@pytest.mark.parametrize("may_list_parts", [True, False])
def test_a_part_whose_receipt_has_changed(may_list_parts, made, bucket):
    def answer(request):
        if request.command == "GET" and "uploadId=" in request.path and not may_list_parts:
            return error(403, "AccessDenied")
        response = request.forward(bucket.server.port)
        if request.kind == "part" and "partNumber=1&" in request.path:
            response.headers = [("ETag", f'"{"0" * 32}"')]
        return response

    result = write_through(answer, bucket, made, status=0 if may_list_parts else 4)
    if not may_list_parts:
        assert "InvalidPart" in result.stderr and not bucket.uploads()
        bucket.run("convert", made[0], f"{bucket}/out")
    assert bucket.contents("out") == made[1]


def test_an_archived_object_says_how_to_restore_it(made, bucket):
    def answer(request):
        return error(403, "InvalidObjectState") if request.kind == "get" else request.forward(bucket.server.port)

    with Server(answer) as proxy:
        result = bucket.run("inspect", bucket.fill("in", made[0]), "--endpoint-url", proxy.url, status=4)
    assert "is archived" in result.stderr and "restore-object" in result.stderr


def counting_program(tmp_path, text):
    """It prints `text`, with N for the number of its runs."""
    script = tmp_path / "give.py"
    script.write_text(
        f"runs = open({str(tmp_path / 'runs')!r}, 'a')\nruns.write('x')\nprint({text!r}.replace('N', str(runs.tell())))"
    )
    return f"{sys.executable} {script}"


def test_a_token_that_expires_at_a_head_request_is_renewed(made, bucket, tmp_path):
    keys = '{"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "SessionToken": "t-N"}'
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {counting_program(tmp_path, keys)}\n")
    completions, expired = itertools.count(), []

    def answer(request):
        kind = request.kind
        if kind == "head" and request.headers["x-amz-security-token"] == "t-1":
            expired.append(request.path)
            return Answer(400)
        response = forward_as(request, request.path, bucket)
        if kind != "complete":
            return response
        return None if next(completions) == 0 else error(404, "NoSuchUpload")

    write_through(answer, bucket, made, env=NO_KEYS | {"AWS_CONFIG_FILE": str(tmp_path / "config")})
    assert expired and bucket.contents("out") == made[1]


def test_a_bearer_token_from_a_command_is_renewed_and_stays_with_google(made, bucket, tmp_path):
    parts, tokens = itertools.count(), set()

    def answer(request):
        tokens.add(token := request.headers["authorization"])
        if any(name.lower().startswith("x-amz-") for name in request.headers):
            return error(400, "InvalidArgument")
        if request.kind == "part" and next(parts) > 0 and token == "Bearer ya29.1":
            return error(401, "AuthenticationRequired")
        return forward_as(request, request.path, bucket)

    command = {"GCS_TOKEN_COMMAND": counting_program(tmp_path, "ya29.N")}
    write_through(answer, bucket, made, scheme="gs", env=command)
    assert tokens == {"Bearer ya29.1", "Bearer ya29.2"} and bucket.contents("out") == made[1]
    bucket.run("verify", f"{bucket}/out", env=command)
    assert (tmp_path / "runs").read_text() == "xx"
    refused = write_through(answer, bucket, made, "--gcs-token-command", "echo two words", scheme="gs", status=4)
    assert "one token" in refused.stderr and "two words" not in refused.stderr


def test_a_requester_who_pays(made, bucket):
    def answer(request):
        pays = request.headers["x-amz-request-payer"] == "requester"
        return request.forward(bucket.server.port) if pays else error(403, "AccessDenied")

    assert "--requester-pays" in write_through(answer, bucket, made, status=4).stderr
    write_through(answer, bucket, made, "--requester-pays", "--verify")
    assert bucket.contents("out") == made[1]


def test_encryption_that_a_policy_demands_and_a_storage_class(made, tmp_path):
    key = base64.b64encode(bytes(32)).decode()
    with Minio(tmp_path / "server", MINIO_KMS_SECRET_KEY=f"ours:{key}") as server:
        bucket = server.new_bucket()

        def answer(request):
            is_bare = request.kind in ("put", "begin") and "x-amz-server-side-encryption" not in request.headers
            return error(403, "AccessDenied") if is_bare else request.forward(server.port)

        assert "--sse" in write_through(answer, bucket, made, status=4).stderr
        write_through(
            answer, bucket, made, "--sse-kms-key-id", "ours", "--storage-class", "REDUCED_REDUNDANCY", "--verify"
        )
        assert bucket.contents("out") == made[1]
        for name in made[1]:
            found = server.s3.head_object(Bucket=bucket.name, Key=f"out/{name}")
            assert (found["ServerSideEncryption"], found["SSEKMSKeyId"]) == ("aws:kms", "arn:aws:kms:ours")
            assert (found.get("StorageClass") == "REDUCED_REDUNDANCY") == (name != "reshard.json")


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_second_real_server(ranks, made, seaweedfs, tmp_path):
    """All of this folder runs against it with RESHARD_TEST_SERVER=seaweedfs."""
    bucket = seaweedfs.new_bucket()
    bucket.run("copy", made[0], f"{bucket}/in", ranks=ranks)
    bucket.run("convert", f"{bucket}/in", f"{bucket}/run/step1", "--latest", "--verify", ranks=ranks)
    assert bucket.contents("run/step1") == made[1] and not bucket.uploads()
    bucket.run("verify", made[0], f"{bucket}/run")
