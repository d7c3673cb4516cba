"""The tests' MinIO with the bucket `bench`, and the environment in which all three clients find it."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from buckets import Bucket, Minio


@contextlib.contextmanager
def endpoint_for(port: int, milliseconds: int) -> Iterator[str]:
    if not milliseconds:
        yield f"http://127.0.0.1:{port}"
        return
    words = [sys.executable, str(Path(__file__).with_name("relay.py")), str(port), str(milliseconds)]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as relay:
        assert relay.stdout
        try:
            yield f"http://127.0.0.1:{int(relay.stdout.readline())}"
        finally:
            relay.kill()


@contextlib.contextmanager
def running_minio(folder: Path, milliseconds: int) -> Iterator[None]:
    with Minio(folder / "minio") as server, endpoint_for(server.port, milliseconds) as endpoint:
        server.s3.create_bucket(Bucket="bench")
        environment = Bucket(server, "bench").environment
        os.environ.clear()
        os.environ.update(environment, AWS_ENDPOINT_URL=endpoint, S3_ENDPOINT_URL=endpoint, RCLONE_S3_ENDPOINT=endpoint)
        os.environ.update(AWS_REGION="us-east-1", RCLONE_S3_ENV_AUTH="true", RCLONE_S3_PROVIDER="Minio")
        yield
