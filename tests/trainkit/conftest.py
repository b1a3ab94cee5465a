import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path
from shutil import rmtree

import boto3
import pytest
import torch
import torch._dynamo  # an optimizer imports it, which would cost every forked rank a second

torch.set_num_threads(1)  # the ranks are forked, which a pool of threads does not survive


@pytest.fixture(autouse=True)
def memory(monkeypatch):
    folder = Path(f"/dev/shm/trainkit-test-{uuid.uuid4().hex}")
    monkeypatch.setenv("GPUFLEET_MEMORY", str(folder))
    yield folder
    rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": uuid.uuid4().hex}
    settings = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": keys["AWS_SECRET_ACCESS_KEY"]}
    settings |= dict.fromkeys(("MINIO_BROWSER", "MINIO_CALLHOME_ENABLE", "MINIO_UPDATE"), "off")
    folder = tmp_path_factory.mktemp("minio")
    program = Path(sys.executable).with_name("minio")
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder]
    with subprocess.Popen(command, env={**settings, "HOME": str(folder.parent)}) as server:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.upper().endswith("_PROXY"):
                del os.environ[name]
        os.environ.update(
            keys, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", AWS_EC2_METADATA_DISABLED="true"
        )
        try:
            time.sleep(0.5)
            boto3.client("s3").list_buckets()  # it retries until the server is up
            yield
        finally:
            server.kill()


@pytest.fixture
def bucket(minio):
    name = uuid.uuid4().hex
    boto3.client("s3").create_bucket(Bucket=name)
    return name
