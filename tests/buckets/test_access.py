"""Credentials, endpoints, TLS and refusals. Roles come from mocks on loopback, which hand out keys of a real MinIO."""

import datetime
import json
import sys
import time
from urllib.parse import parse_qs

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from buckets import KEY, SECRET, Minio, self_signed
from loopback import Answer, Server, error
from nodes import files_in
from program import sample

NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
ARN = "arn:aws:iam::123456789012:role/reader"


@pytest.fixture
def source(bucket, tmp_path):
    return bucket.fill("in", sample(tmp_path / "in", "100K", "xla-fsdp", 2))


@pytest.fixture
def temporary(minio):
    """Real temporary credentials, which work only with their token."""
    given = minio.sts.assume_role(RoleArn=ARN, RoleSessionName="test")["Credentials"]
    return given | {"Expiration": given["Expiration"].isoformat()}


def files(tmp_path, config="", credentials=""):
    (tmp_path / "config").write_text(config)
    (tmp_path / "credentials").write_text(credentials)
    return NO_KEYS | {
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"),
    }


def sts_answer(given):
    return Answer(
        body=("<R><Credentials>" + "".join(f"<{k}>{v}</{k}>" for k, v in given.items()) + "</Credentials></R>").encode()
    )


def test_a_session_token_from_the_environment(bucket, source, temporary):
    keys = {"AWS_ACCESS_KEY_ID": temporary["AccessKeyId"], "AWS_SECRET_ACCESS_KEY": temporary["SecretAccessKey"]}
    bucket.run("inspect", source, env=keys | {"AWS_SESSION_TOKEN": temporary["SessionToken"]})
    refused = bucket.run("inspect", source, env=keys | {"AWS_SESSION_TOKEN": "not-the-token"}, status=4).stderr
    assert "not-the-token" not in refused and temporary["SecretAccessKey"] not in refused


@pytest.mark.parametrize("spelling", ["plain", "windows"])
def test_a_profile_with_its_own_endpoint(bucket, source, spelling, tmp_path):
    config = f"# ours\n[profile lab]\nregion = us-east-1\ns3 =\n  endpoint_url = {bucket.endpoint}/\n"
    keys = "[default]\naws_access_key_id=x\naws_secret_access_key=y\n"
    keys += f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    if spelling == "windows":
        config, keys = ("\ufeff" + text.replace("\n", " \t\r\n") for text in (config, keys))
    variables = files(tmp_path, config, keys)
    bucket.run("inspect", source, env=variables | {"AWS_PROFILE": "lab"})
    wrong = {"AWS_ACCESS_KEY_ID": "x", "AWS_SECRET_ACCESS_KEY": "y", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
    bucket.run("inspect", source, "--profile", "lab", env=variables | wrong)
    assert "does not accept the credentials" in bucket.run("inspect", source, env=variables, status=4).stderr
    assert "no profile 'nobody'" in bucket.run("inspect", source, "--profile", "nobody", env=variables, status=2).stderr


def test_a_credential_process_and_its_output_stays_secret(bucket, source, temporary, tmp_path):
    script = tmp_path / "give keys.py"
    variables = files(tmp_path, f'[default]\ncredential_process = {sys.executable} "{script}"\n')
    script.write_text(f"print({json.dumps(temporary | {'Version': 1})!r})")
    bucket.run("inspect", source, env=variables)
    script.write_text(f"print('{{\"SecretAccessKey\": {SECRET}')")
    assert "credential_process" in bucket.run("inspect", source, "--json", env=variables, status=4).stderr


def test_a_web_identity(bucket, source, temporary, tmp_path):
    def sts(request):
        form = parse_qs(request.body.decode())
        is_right = (form["WebIdentityToken"], form["RoleArn"]) == (
            ["a+b/c"],
            [ARN],
        ) and "authorization" not in request.headers
        return sts_answer(temporary) if is_right else error(400, "InvalidIdentityToken")

    with Server(sts) as mock:
        variables = NO_KEYS | {
            "AWS_ENDPOINT_URL_STS": mock.url,
            "AWS_ROLE_ARN": ARN,
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"),
        }
        (tmp_path / "token").write_text("a+b/c\r\n")
        bucket.run("inspect", source, env=variables)
        (tmp_path / "token").write_text("stale")
        assert "InvalidIdentityToken" in bucket.run("inspect", source, env=variables, status=4).stderr


def test_a_role_that_a_profile_assumes_with_a_signature_like_botocores(bucket, source, temporary, tmp_path):
    def sts(request):
        given = request.headers["authorization"]
        headers = {name: request.headers[name] for name in given.split("SignedHeaders=")[1].split(",")[0].split(";")}
        again = AWSRequest("POST", mock.url + request.path, headers, request.body)
        again.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(Credentials("base", "base-secret"), "sts", "eu-west-3")
        signature = signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
        is_right = given.endswith(signature) and b"&DurationSeconds=1000" in request.body
        return sts_answer(temporary) if is_right else error(403, "SignatureDoesNotMatch")

    config = f"[default]\nrole_arn = {ARN}\nsource_profile = base\nduration_seconds = 1000\nregion = eu-west-3\n"
    variables = files(tmp_path, config, "[base]\naws_access_key_id = base\naws_secret_access_key = base-secret\n")
    with Server(sts) as mock:
        bucket.run("inspect", source, env=variables | {"AWS_ENDPOINT_URL_STS": mock.url})


def test_a_container_role_is_refreshed_during_a_run(bucket, minio, tmp_path):
    """The proxy turns away each key once its few seconds are over."""
    ends = {}

    def service(request):
        given = minio.sts.assume_role(RoleArn=ARN, RoleSessionName="test")["Credentials"]
        ends[given["AccessKeyId"]] = end = int(time.time()) + 3
        given |= {
            "Token": given.pop("SessionToken"),
            "Expiration": datetime.datetime.fromtimestamp(end, datetime.timezone.utc).isoformat(),
        }
        return (
            Answer(body=json.dumps(given).encode())
            if request.headers["authorization"] == "open sesame"
            else Answer(401)
        )

    def strict(request):
        key = request.headers["authorization"].split("Credential=")[1].split("/")[0]
        return error(400, "ExpiredToken") if time.time() > ends[key] else request.forward(minio.port)

    source = sample(tmp_path / "in", "5M", "xla-fsdp", 5)
    with Server(service) as mock, Server(strict) as proxy:
        variables = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": mock.url + "/v2",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN": "open sesame",
        }
        bucket.run(
            "copy", source, f"{bucket}/out", "--bwlimit", "1M", "--endpoint-url", proxy.url, env=NO_KEYS | variables
        )
    assert len(ends) >= 2 and bucket.contents("out") == files_in(source)


def test_an_instance_role_unless_that_is_disabled(bucket, source, temporary):
    asked = []

    def service(request):
        asked.append(request.path)
        if (request.command, request.path) == ("PUT", "/latest/api/token"):
            return Answer(body=b"session")
        body = json.dumps(temporary) if request.path.endswith("/security-credentials/reader") else "reader\n"
        return Answer(body=body.encode()) if request.headers["x-aws-ec2-metadata-token"] == "session" else Answer(401)

    with Server(service) as mock:
        variables = NO_KEYS | {"AWS_EC2_METADATA_SERVICE_ENDPOINT": mock.url}
        assert "found no credentials" in bucket.run("inspect", source, env=variables, status=4).stderr
        assert not asked
        bucket.run("inspect", source, env=variables | {"AWS_EC2_METADATA_DISABLED": "false"})
    assert len(asked) == 3


def test_an_instance_role_without_a_session_unless_that_is_disabled(bucket, source, temporary):
    def service(request):
        body = json.dumps(temporary) if request.path.endswith("/reader") else "reader"
        return None if request.command == "PUT" else Answer(body=body.encode())

    with Server(service) as mock:
        variables = NO_KEYS | {"AWS_EC2_METADATA_SERVICE_ENDPOINT": mock.url, "AWS_EC2_METADATA_DISABLED": "false"}
        bucket.run("inspect", source, env=variables)
        bucket.run("inspect", source, env=variables | {"AWS_EC2_METADATA_V1_DISABLED": "true"}, status=4)


def test_anonymous_reads_a_public_bucket_and_is_denied_another(minio, bucket, source):
    assert "access is denied" in bucket.run("inspect", source, "--anonymous", status=4).stderr
    resources = [f"arn:aws:s3:::{bucket.name}", f"arn:aws:s3:::{bucket.name}/*"]
    rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": resources}
    bucket.s3.put_bucket_policy(Bucket=bucket.name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}))
    bucket.run("inspect", source, "--anonymous", env=NO_KEYS)


def test_composers_variables_and_the_other_schemes(bucket, source, tmp_path):
    seen = set()

    def note(request):
        seen.add((request.headers["x-amz-acl"], request.headers["authorization"].split("/")[2]))
        return request.forward(bucket.server.port)

    with Server(note) as proxy:
        variables = {"AWS_ENDPOINT_URL": "", "S3_ENDPOINT_URL": proxy.url, "S3_CANNED_ACL": "private"}
        bucket.run("copy", source, f"{bucket}/out", env=variables)
        bucket.run(
            "verify",
            f"gs://{bucket.name}/out",
            "--endpoint-url",
            proxy.url,
            env=NO_KEYS | {"GCS_KEY": KEY, "GCS_SECRET": SECRET},
        )
        bucket.run(
            "copy",
            f"oci://{bucket.name}@space/out",
            f"oci://{bucket.name}/oci",
            "--endpoint-url",
            proxy.url,
            env={"OCI_REGION": "eu-paris-1"},
        )
    assert seen >= {("private", "us-east-1"), (None, "auto"), (None, "eu-paris-1")}
    assert bucket.contents("oci") == files_in(tmp_path / "in")


def test_a_second_server_with_its_own_keys_region_and_private_certificate(bucket, source, tmp_path):
    certificate = self_signed(tmp_path / "other")
    with Minio(tmp_path / "other", "another-secret", MINIO_SITE_REGION="eu-north-9") as server:
        other = server.new_bucket()
        keys = files(tmp_path, "", f"[far]\naws_access_key_id={KEY}\naws_secret_access_key=another-secret\n")
        variables = {name: value for name, value in keys.items() if name not in NO_KEYS}
        sides = "--dst-endpoint-url", server.endpoint, "--dst-profile", "far"
        words = "copy", source, f"{other}/out", *sides
        assert "--ca-bundle" in bucket.run(*words, env=variables, status=4).stderr
        variables["AWS_CA_BUNDLE"] = str(certificate)
        assert (
            "in the region eu-north-9, not us-west-1"
            in bucket.run(*words, "--dst-region", "us-west-1", env=variables, status=4).stderr
        )
        bucket.run(*words, env=variables | {"AWS_DEFAULT_REGION": "us-east-1"})
        bucket.run("verify", source, f"{other}/out", *sides, env=variables)
        assert other.contents("out") == files_in(tmp_path / "in")


def test_what_is_missing_and_a_skewed_clock_have_their_own_messages(minio, bucket):
    assert "no such bucket" in bucket.run("inspect", "s3://nowhere/x", status=3).stderr
    assert "no file or folder" in bucket.run("inspect", f"{bucket}/x", status=3).stderr
    assert "no keys" in bucket.run("inspect", f"s3://{KEY}:{SECRET}@bucket/x", status=2).stderr
    assert "--sse" in bucket.run("sample", f"{bucket}/x", "--size", "1M", "--sse", "AES256", status=4).stderr
    assert "s3://, gs:// or oci://" in bucket.run("inspect", "azure://a/x", status=2).stderr
    assert (
        "password"
        in bucket.run("inspect", f"{bucket}/x", "--endpoint-url", f"http://me:{SECRET}@127.0.0.1:9", status=2).stderr
    )
    with Server(lambda _: error(403, "RequestTimeTooSkewed", f"<Message>{SECRET}</Message>")) as mock:
        assert "clock" in bucket.run("inspect", f"{bucket}/x", "--endpoint-url", mock.url, status=4).stderr
