"""The tests' MinIO with the bucket `bench`, and the environment in which all three clients find it."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from buckets import Bucket, Minio

# Returns the relay's figures since the last call, or none without a relay.
Traffic = Callable[[], list[int]]


@contextlib.contextmanager
def endpoint_for(port: int, milliseconds: int) -> Iterator[tuple[str, Traffic]]:
    if not milliseconds:
        yield f"http://127.0.0.1:{port}", list
        return
    words = [sys.executable, str(Path(__file__).with_name("relay.py")), str(port), str(milliseconds)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as relay:

        def traffic() -> list[int]:
            assert relay.stdout
            print(file=relay.stdin, flush=True)
            return [int(word) for word in relay.stdout.readline().split()]

        assert relay.stdout
        try:
            yield f"http://127.0.0.1:{int(relay.stdout.readline())}", traffic
        finally:
            relay.kill()


@contextlib.contextmanager
def running_minio(folder: Path, milliseconds: int) -> Iterator[Traffic]:
    with Minio(folder / "minio") as server, endpoint_for(server.port, milliseconds) as (endpoint, traffic):
        server.s3.create_bucket(Bucket="bench")
        environment = Bucket(server, "bench").environment
        os.environ.clear()
        os.environ.update(environment, AWS_ENDPOINT_URL=endpoint, S3_ENDPOINT_URL=endpoint, RCLONE_S3_ENDPOINT=endpoint)
        os.environ.update(AWS_REGION="us-east-1", RCLONE_S3_ENV_AUTH="true", RCLONE_S3_PROVIDER="Minio")
        yield traffic
