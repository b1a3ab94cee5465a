"""MinIO, and the datasets in it."""

import datetime
import hashlib
import hmac
import http.client
import json
import random
import secrets
from collections.abc import Mapping
from contextlib import closing

from tests.lab import hub
from tests.lab.environment import S3_VARIABLES
from tests.lab.errors import LabError
from tests.lab.paths import CIFAR10_ARCHIVE, RUN, write
from tests.lab.shape import HUB_IP

_ADDRESS = f"{HUB_IP}:9000"
_ACCESS_KEY = "lab-access-key"
_PUBLIC_READ = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Principal": "*",
            "Action": ["s3:GetObject"],
            "Resource": ["arn:aws:s3:::public/*"],
        }
    ],
}


def shards() -> dict[str, bytes]:
    chance = random.Random(3)
    names = []
    for split, count in {"train": 32, "val": 8}.items():
        names += [f"{split}/shard-{index:05}.bin" for index in range(count)]
    files = {name: chance.randbytes(chance.randrange(64_000, 128_000)) for name in names}
    return files | {"index.json": json.dumps(names).encode()}


def tree_checksum(files: Mapping[str, bytes]) -> str:
    """The SHA-256 of what `sha256sum` prints for the files, sorted bytewise by path."""
    lines = (
        f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n"
        for name in sorted(files, key=str.encode)
    )
    return f"sha256:{hashlib.sha256(''.join(lines).encode()).hexdigest()}"


def inventory_variables() -> dict[str, str]:
    md5 = hashlib.md5(CIFAR10_ARCHIVE.read_bytes(), usedforsecurity=False).hexdigest()
    return {
        "lab_cifar10_url": f"http://{_ADDRESS}/public/{CIFAR10_ARCHIVE.name}",
        "lab_cifar10_checksum": f"md5:{md5}",
        "lab_shards_url": "s3://datasets/shards",
        "lab_shards_checksum": tree_checksum(shards()),
    }


def start() -> None:
    secret = secrets.token_hex(20)
    client = {"AWS_ACCESS_KEY_ID": _ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": secret}
    write(S3_VARIABLES, json.dumps(client | {"AWS_ENDPOINT_URL": f"http://{_ADDRESS}"}), 0o600)
    server = hub.start_server(
        "minio",
        ["server", "--address", _ADDRESS, str(RUN / "minio")],
        {
            "MINIO_ROOT_USER": _ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": secret,
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_UPDATE": "off",
        },
    )
    server.wait_until(_is_ready)
    _put(secret, "/public")
    _put(secret, "/public", json.dumps(_PUBLIC_READ).encode(), query="policy=")
    _put(secret, f"/public/{CIFAR10_ARCHIVE.name}", CIFAR10_ARCHIVE.read_bytes())
    _put(secret, "/datasets")
    for name, content in shards().items():
        _put(secret, f"/datasets/shards/{name}", content)


def _is_ready() -> bool:
    try:
        _request("GET", "/minio/health/cluster", b"", {})
    except (LabError, OSError):
        return False
    return True


def _put(secret: str, path: str, body: bytes = b"", query: str = "") -> None:
    """A request with AWS Signature Version 4. rclone cannot set a bucket's policy."""
    now = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%SZ")
    digest = hashlib.sha256(body).hexdigest()
    headers = {"host": _ADDRESS, "x-amz-content-sha256": digest, "x-amz-date": now}
    signed = ";".join(headers)
    request = "\n".join(["PUT", path, query, *map(":".join, headers.items()), "", signed, digest])
    scope = f"{now[:8]}/us-east-1/s3/aws4_request"
    statement = "\n".join(
        ["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(request.encode()).hexdigest()]
    )
    signature = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), statement):
        signature = hmac.digest(signature, part.encode(), "sha256")
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={_ACCESS_KEY}/{scope}, "
        f"SignedHeaders={signed}, Signature={signature.hex()}"
    )
    _request("PUT", f"{path}?{query}", body, headers)


def _request(method: str, path: str, body: bytes, headers: dict[str, str]) -> None:
    with closing(http.client.HTTPConnection(_ADDRESS, timeout=60)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        if response.status >= 300:
            raise LabError(f"minio refused {method} {path}: {response.read().decode()[:500]}")
