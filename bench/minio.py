"""A MinIO on loopback with the bucket `bench`, and the environment in which all three clients find it."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def running_minio(folder: Path) -> Iterator[None]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    for name in [name for name in os.environ if name.startswith("AWS_") or "proxy" in name.lower()]:
        del os.environ[name]
    settings = {
        "bench": ["MINIO_ROOT_USER", "AWS_ACCESS_KEY_ID"],
        "bench-secret": ["MINIO_ROOT_PASSWORD", "AWS_SECRET_ACCESS_KEY"],
        f"http://{address}": ["AWS_ENDPOINT_URL", "S3_ENDPOINT_URL", "RCLONE_S3_ENDPOINT"],
        "off": ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"],
        "true": ["AWS_EC2_METADATA_DISABLED", "RCLONE_S3_ENV_AUTH"],
        "us-east-1": ["AWS_REGION"],
        "Minio": ["RCLONE_S3_PROVIDER"],
    }
    os.environ.update({name: value for value, names in settings.items() for name in names})
    with subprocess.Popen(["minio", "server", "--quiet", "--address", address, folder / "minio"]) as server:
        try:
            time.sleep(2)
            subprocess.run(["s5cmd", "mb", "s3://bench"], check=True, stdout=subprocess.DEVNULL)
            yield
        finally:
            server.kill()
