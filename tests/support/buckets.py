"""A real MinIO on loopback. boto3 is the independent eye on it."""

import itertools
import os
import socket
import subprocess
from pathlib import Path

import boto3
import program

KEY, SECRET = "test-key", "test-secret-never-shown"
TOOLS = Path(os.environ.get("RESHARD_TOOLS", Path.home() / ".cache/reshard/tools"))


def sealed_environment():
    """With none of the machine's own AWS settings, and no way to a real metadata service."""
    kept = {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(("AWS_", "S3_", "GCS_", "OCI_")) and "proxy" not in k.lower()
    }
    nowhere = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "OCI_CONFIG_FILE"], "/nonexistent")
    closed = dict.fromkeys(["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL"], "http://127.0.0.1:9")
    return kept | nowhere | closed | {"AWS_EC2_METADATA_DISABLED": "true"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Minio:
    """It speaks TLS if `folder` has certs/public.crt and certs/private.key."""

    def __init__(self, folder, secret=SECRET, **variables):
        certificate = folder / "certs/public.crt"
        self.port, self.secret, self.numbers = free_port(), secret, itertools.count()
        self.endpoint = f"{'https' if certificate.exists() else 'http'}://127.0.0.1:{self.port}"
        quiet = dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
        variables |= sealed_environment() | quiet | {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": secret}
        words = (
            "server",
            "--quiet",
            "--address",
            f"127.0.0.1:{self.port}",
            "--certs-dir",
            folder / "certs",
            folder / "data",
        )
        self.process = subprocess.Popen([TOOLS / "bin/minio", *words], env=variables, stdout=subprocess.DEVNULL)
        region = variables.get("MINIO_SITE_REGION", "us-east-1")
        options = {
            "endpoint_url": self.endpoint,
            "aws_access_key_id": KEY,
            "aws_secret_access_key": secret,
            "region_name": region,
        }
        self.s3 = boto3.client("s3", verify=str(certificate) if certificate.exists() else None, **options)
        self.sts = boto3.client("sts", **options)

    def __enter__(self):
        def is_up():
            assert self.process.poll() is None, "MinIO has ended"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        def is_ready():
            try:
                return "Buckets" in self.s3.list_buckets()
            except self.s3.exceptions.ClientError as error:
                if error.response["Error"]["Code"] != "XMinioServerNotInitialized":
                    raise
                return False

        program.wait_until(lambda: is_up() and is_ready())
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def new_bucket(self):
        name = f"bucket-{next(self.numbers)}"
        self.s3.create_bucket(Bucket=name)
        return Bucket(self, name)


class Bucket:
    def __init__(self, server, name):
        self.server, self.s3, self.name, self.endpoint = server, server.s3, name, server.endpoint
        keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": server.secret}
        self.environment = sealed_environment() | keys | {"AWS_ENDPOINT_URL": server.endpoint}

    def __str__(self):
        return f"s3://{self.name}"

    def run(self, *words, env=None, **how):
        result = program.run(*words, env=self.environment | (env or {}), **how)
        assert self.server.secret not in result.stdout + result.stderr
        return result

    def report(self, *words, env=None, **how):
        return program.report(*words, env=self.environment | (env or {}), **how)

    def put(self, key, data):
        self.s3.put_object(Bucket=self.name, Key=key, Body=data)

    def get(self, key):
        try:
            return self.s3.get_object(Bucket=self.name, Key=key)["Body"].read()
        except self.s3.exceptions.NoSuchKey:
            return None

    def keys(self, prefix=""):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def contents(self, folder):
        return {key.removeprefix(folder + "/"): self.get(key) for key in self.keys(folder + "/")}

    def fill(self, folder, source):
        for path in source.rglob("*"):
            if path.is_file() and not path.is_symlink():
                self.put(f"{folder}/{path.relative_to(source)}", path.read_bytes())
        return f"{self}/{folder}"

    def uploads(self):
        """MinIO answers for a whole bucket from a cache, which keeps some dead uploads. For one key it looks."""

        def keys(**which):
            return [one["Key"] for one in self.s3.list_multipart_uploads(Bucket=self.name, **which).get("Uploads", [])]

        return [found for key in sorted(set(keys())) for found in keys(Prefix=key) if found == key]
