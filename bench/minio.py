"""The tests' MinIO with the bucket `bench`, and the environment in which all three clients find it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from buckets import Bucket, Minio


@contextlib.contextmanager
def running_minio(folder: Path) -> Iterator[None]:
    with Minio(folder / "minio") as server:
        server.s3.create_bucket(Bucket="bench")
        environment = Bucket(server, "bench").environment
        os.environ.clear()
        os.environ.update(environment, S3_ENDPOINT_URL=server.endpoint, RCLONE_S3_ENDPOINT=server.endpoint)
        os.environ.update(AWS_REGION="us-east-1", RCLONE_S3_ENV_AUTH="true", RCLONE_S3_PROVIDER="Minio")
        yield
