"""Runs ./script with one bucket of MinIO mounted twice by s3fs, and then fetches the objects into ./server."""

import stat
import subprocess
import sys
from pathlib import Path

import buckets
from program import wait_until

buckets.TOOLS = Path(sys.base_prefix)

with buckets.Minio(Path("minio").resolve()) as server, open("said", "w") as said:
    bucket, mounts = server.new_bucket(), []
    keys = {"AWSACCESSKEYID": buckets.KEY, "AWSSECRETACCESSKEY": buckets.SECRET}
    for node in ("n0", "n1"):
        words = ["s3fs", bucket.name, node, "-f", "-o", f"url={server.endpoint},use_path_request_style"]
        mounts.append(subprocess.Popen(words, env=bucket.environment | keys))
        wait_until(Path(node).is_mount)
    subprocess.run(["bash", "script"], stdout=said, stderr=said)
    for mount in mounts:
        mount.terminate()
        mount.wait()

    keys = bucket.keys()
    for key in keys:
        path, found = Path("server", key), bucket.s3.get_object(Bucket=bucket.name, Key=key)
        (path if key.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(int(found["Metadata"].get("mode", 0))):
            path.symlink_to(found["Body"].read().decode())
        elif not key.endswith("/"):
            path.write_bytes(found["Body"].read())
