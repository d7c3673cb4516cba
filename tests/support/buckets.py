"""A real MinIO or SeaweedFS on loopback. boto3 is the independent eye on it."""

import itertools
import json
import os
import socket
import subprocess
from pathlib import Path

import boto3
import program
from botocore.exceptions import EndpointConnectionError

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


def self_signed(folder):
    """Makes a MinIO in that folder speak TLS. Returns its certificate."""
    key, certificate = folder / "certs/private.key", folder / "certs/public.crt"
    key.parent.mkdir(parents=True)
    names = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names], check=True, capture_output=True
    )
    return certificate


class RealServer:
    def __init__(self, secret, scheme="http"):
        self.port, self.secret, self.numbers = free_port(), secret, itertools.count()
        self.endpoint = f"{scheme}://127.0.0.1:{self.port}"

    def client(self, service, region="us-east-1", **more):
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": self.secret}
        return boto3.client(service, endpoint_url=self.endpoint, region_name=region, **keys, **more)

    def __enter__(self):
        def is_up():
            assert self.process.poll() is None, "the server has ended"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        def is_ready():
            try:
                return "Buckets" in self.s3.list_buckets()
            except EndpointConnectionError:  # MinIO opens its port once to try it, and closes it again.
                return False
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


class Minio(RealServer):
    """It speaks TLS if `folder` has certs/public.crt and certs/private.key."""

    def __init__(self, folder, secret=SECRET, **variables):
        certificate = folder / "certs/public.crt"
        super().__init__(secret, "https" if certificate.exists() else "http")
        self.folder = folder
        quiet = dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
        variables |= sealed_environment() | quiet | {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": secret}
        words = "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "--certs-dir", folder / "certs"
        command = [TOOLS / "bin/minio", *words, folder / "data"]
        self.process = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL)
        region = variables.get("MINIO_SITE_REGION", "us-east-1")
        self.s3 = self.client("s3", region, verify=str(certificate) if certificate.exists() else None)
        self.sts = self.client("sts", region)

    def new_user(self, statements):
        """Returns the variables with the keys of a real user who has only this policy."""
        name, policy = f"user-{next(self.numbers)}", self.folder / "policy.json"
        policy.write_text(json.dumps({"Version": "2012-10-17", "Statement": statements}))
        alias = {"MC_HOST_own": self.endpoint.replace("://", f"://{KEY}:{self.secret}@"), "MC_UPDATE": "off"}
        for words in (
            ("user", "add", "own", name, f"{name}-secret"),
            ("policy", "create", "own", name, policy),
            ("policy", "attach", "own", name, "--user", name),
        ):
            command = [TOOLS / "bin/mc", "--config-dir", self.folder / "mc", "admin", *words]
            subprocess.run(command, env=sealed_environment() | alias, check=True, stdout=subprocess.DEVNULL)
        return {"AWS_ACCESS_KEY_ID": name, "AWS_SECRET_ACCESS_KEY": f"{name}-secret"}


class SeaweedFs(RealServer):
    def __init__(self, folder):
        super().__init__(SECRET)
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        user = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        names = "master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc"
        options = {name: free_port() for name in (*names, "s3.port.grpc")} | {"s3.port": self.port}
        options |= dict.fromkeys(["ip", "ip.bind", "s3.ip.bind"], "127.0.0.1")
        options |= {f"{part}.localSocket": folder / f"{part}.sock" for part in ("filer", "s3")}
        options |= {"dir": folder, "s3": "true", "s3.config": folder / "users.json", "s3.port.iceberg": 0}
        options |= {"master.telemetry": "false", "volume.max": 4000, "master.volumeSizeLimitMB": 1024}
        command = [TOOLS / "bin/weed", "server", *(f"-{name}={value}" for name, value in options.items())]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, env=sealed_environment(), stdout=log, stderr=log)
        self.s3 = self.client("s3")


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
