"""boto3 and reshard read the same files, and must send the same first request.

Both reach all hosts through a proxy on loopback, which notes the request and turns it away.
"""

import json
import os
import re

import boto3
import botocore.exceptions
import pytest
from buckets import sealed_environment
from loopback import Server, error
from program import run

URL = "endpoint_url = http://store.test:9000\n"
KEYS = "aws_access_key_id = KEY1\naws_secret_access_key = one\n"
OTHERS = "aws_access_key_id = KEY2\naws_secret_access_key = two\n"
GIVEN = {"Version": 1, "AccessKeyId": "KEY3", "SecretAccessKey": "three", "SessionToken": "from-process"}
PROCESS = f"credential_process = echo '{json.dumps(GIVEN)}'\n"
VIRTUAL = "s3 =\n  addressing_style = virtual\n"
SERVICES = "[services own]\ns3 =\n    endpoint_url = http://special.test/base\n"
LAB, PARIS = {"AWS_PROFILE": "lab"}, "region = eu-west-3\n"
OF_VARIABLES = {"AWS_ACCESS_KEY_ID": "KEY4", "AWS_SECRET_ACCESS_KEY": "four"}

# The config file, the credentials file, and variables.
TABLE = {
    "plain": (f"[default]\n{URL}{PARIS}", f"[default]\n{KEYS}", {}),
    "upper case": (f"[default]\n{URL}REGION = eu-west-3\n", f"[default]\n{KEYS.upper()}AWS_SESSION_TOKEN=T\n", {}),
    "colons": (
        "[default]\nendpoint_url: http://store.test:9000\nregion:eu-west-3\n",
        f"[default]\n{KEYS.replace(' =', ':')}",
        {},
    ),
    "comments": (
        f"# a\n[default] ; ours\n; b\n{URL}  # c\n\n{PARIS}",
        f"[default]\n{KEYS}aws_session_token = a;b#c=\n",
        {},
    ),
    "long token": (f"[default]\n{URL}", f"[default]\n{KEYS}aws_session_token = {'x/+' * 900}=\n", {}),
    "all indented": (
        f"[default]\n  {URL}  {PARIS}  s3 =\n    addressing_style = virtual\n  " + KEYS.replace("\naws", "\n  aws"),
        "",
        {},
    ),
    "crlf": (f"[default]\n{URL}{VIRTUAL}".replace("\n", "\r\n"), f"[default]\n{KEYS}".replace("\n", "\r\n"), {}),
    "quoted profile": (f'[profile "my lab"]\n{URL}{PARIS}', f"[my lab]\n{KEYS}", {"AWS_PROFILE": "my lab"}),
    "spaced profile": (f"[profile   lab]\n{URL}{PARIS}{KEYS}", "", LAB),
    "profile without its word": (f"[lab]\n{PARIS}[profile lab]\n{URL}", f"[lab]\n{KEYS}", LAB),
    "profile default": (f"[profile default]\n{URL}{PARIS}{KEYS}", "", {}),
    "default twice": (f"[default]\n{PARIS}{OTHERS}[profile default]\n{URL}{KEYS}", "", {}),
    "default twice, the other way": (f"[profile default]\n{PARIS}{OTHERS}[default]\n{URL}{KEYS}", "", {}),
    "unused services": (f"[default]\nservices = absent\n{KEYS}", "", {"AWS_ENDPOINT_URL": "http://v.test"}),
    "default profile variable": (f"[profile lab]\n{URL}{KEYS}", "", {"AWS_DEFAULT_PROFILE": "lab"}),
    "empty profile": ("[profile lab]\n", "", LAB | OF_VARIABLES | {"AWS_ENDPOINT_URL": "http://store.test"}),
    "no inheritance": (f"[default]\n{PARIS}[profile lab]\n{URL}", f"[default]\n{OTHERS}[lab]\n{KEYS}", LAB),
    "DEFAULT": (f"[DEFAULT]\n{PARIS}[profile lab]\n{URL}", f"[lab]\n{KEYS}", LAB),
    "region in credentials": (f"[default]\n{URL}region = us-west-1\n", f"[default]\n{KEYS}{PARIS}", {}),
    "region variable": (f"[default]\n{URL}{PARIS}{KEYS}", "", {"AWS_DEFAULT_REGION": "ap-south-1"}),
    "token of other keys": (f"[default]\n{URL}{OTHERS}aws_session_token = theirs\n", f"[default]\n{KEYS}", {}),
    "token without keys": (f"[default]\n{URL}{KEYS}", "[default]\naws_session_token = stray\n", {}),
    "token variable without keys": (f"[default]\n{URL}{KEYS}", "", {"AWS_SESSION_TOKEN": "stray"}),
    "variables": (f"[default]\n{URL}", f"[default]\n{KEYS}aws_session_token = theirs\n", OF_VARIABLES),
    "security token": (f"[default]\n{URL}", f"[default]\n{KEYS}aws_security_token = old\n", {}),
    "process before config": (f"[default]\n{URL}{PROCESS}{KEYS}", "", {}),
    "credentials before process": (f"[default]\n{URL}{PROCESS}", f"[default]\n{KEYS}", {}),
    "services": (f"[default]\nservices = own\n{URL}{KEYS}{SERVICES}", "", {}),
    "services of another": (f"[default]\nservices = own\n{URL}{KEYS}{SERVICES.replace('s3', 'sts')}", "", {}),
    "variable before services": (
        f"[default]\nservices = own\n{KEYS}{SERVICES}",
        "",
        {"AWS_ENDPOINT_URL": "http://v.test"},
    ),
    "endpoint under s3": (f"[default]\n{URL}{KEYS}s3 =\n  endpoint_url = http://not.test\n", "", {}),
    "virtual": (f"[default]\n{URL}{VIRTUAL}{KEYS}", "", {}),
    "virtual with a path": (f"[default]\nservices = own\n{VIRTUAL}{KEYS}{SERVICES}", "", {}),
    "virtual at an address": (f"[default]\nendpoint_url = http://127.0.0.1:9\n{VIRTUAL}{KEYS}", "", {}),
    "amazon": (f"[default]\n{PARIS}{KEYS}", "", {}),
    "amazon by path": (f"[default]\n{PARIS}{KEYS}{VIRTUAL.replace('virtual', 'path')}", "", {}),
    "china": (f"[default]\nregion = cn-north-1\n{KEYS}", "", {}),
    "ignored endpoint": (f"[default]\n{URL}{PARIS}{KEYS}ignore_configured_endpoint_urls = True\n", "", {}),
    "dual stack": (f"[default]\n{PARIS}{KEYS}s3 =\n  use_dualstack_endpoint = true\n", "", {}),
    "fips": (f"[default]\nregion = us-west-2\n{KEYS}use_fips_endpoint = true\n", "", {}),
    "accelerated": (f"[default]\n{PARIS}{KEYS}s3 =\n  use_accelerate_endpoint = true\n", "", {}),
}
REFUSED = {
    "line without a value": (f"[default]\n{URL}\nmy-secret\n", "line 4"),
    "setting twice": (f"[default]\n{PARIS}{PARIS.upper()}", "line 3"),
    "section twice": (f"[default]\n{URL}[default]\n{PARIS}", "line 3"),
    "no section": (KEYS, "before the first setting"),
    "no such services": (f"[default]\nservices = own\n{KEYS}", "no such section"),
}


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Sets the files and variables, and returns the list in which the proxy notes each request."""
    seen = []

    def note(request):
        signer = re.search(r"Credential=(\w+)/\d+/([^/]+)", request.headers.get("authorization", ""))
        address = request.path.partition("?")[0].rstrip("/")
        seen.append((address, signer and signer.groups(), request.headers["x-amz-security-token"]))
        return error(403, "InvalidAccessKeyId")

    def send(config, credentials, variables):
        (tmp_path / "config").write_text(config, newline="")
        (tmp_path / "credentials").write_text(credentials, newline="")
        files = {"AWS_CONFIG_FILE": tmp_path / "config", "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials"}
        wanted = sealed_environment() | files | {"http_proxy": proxy.url, "https_proxy": proxy.url}
        del wanted["AWS_ENDPOINT_URL"]
        for name in list(os.environ):
            monkeypatch.delenv(name)
        for name, value in (wanted | {"AWS_MAX_ATTEMPTS": 1} | variables).items():
            monkeypatch.setenv(name, str(value))
        return seen

    with Server(note) as proxy:
        yield send


def list_with_boto3():
    boto3.Session().client("s3").list_objects_v2(Bucket="bucket", Prefix="step")


@pytest.mark.parametrize("name", TABLE)
def test_the_same_key_token_region_and_address(name, send):
    seen = send(*TABLE[name])
    with pytest.raises((botocore.exceptions.ClientError, botocore.exceptions.ProxyConnectionError)):
        list_with_boto3()
    (theirs,) = seen
    run("inspect", "s3://bucket/step", status=4)
    assert set(seen[1:]) == {theirs}


@pytest.mark.parametrize("name", REFUSED)
def test_what_boto3_refuses_is_refused_by_its_cause(name, send):
    seen = send(REFUSED[name][0], "", OF_VARIABLES)
    with pytest.raises(botocore.exceptions.BotoCoreError):
        list_with_boto3()
    message = run("inspect", "s3://bucket/step", status=2).stderr
    assert REFUSED[name][1] in message and "my-secret" not in message and not seen


def test_a_directory_bucket_is_refused_by_name(send):
    seen = send("", "", OF_VARIABLES)
    assert "S3 Express" in run("inspect", "s3://b--use1-az4--x-s3/step", status=2).stderr and not seen
