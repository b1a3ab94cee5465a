"""These tests run in the Python that has PyTorch."""

import base64
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.probe.settings import SETTINGS
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.bundle import bundle


@pytest.fixture
def settings():
    return {
        "device": "cpu",
        "seconds": 1,
        "gpus": None,
        "nvidia_smi": None,
        "torchrun": None,
        "hosts": 1,
        "place": 0,
        "deadline": 400,
    }


@pytest.fixture
def start(tmp_path, settings):
    """Starts the bundle as a launcher does, and gives its process."""
    program = tmp_path / "burn.pyz"
    program.write_bytes(base64.b64decode(bundle("_burn.main")))
    started = []

    def run(sitecustomize="", **changes):
        site = Path(tempfile.mkdtemp(dir=tmp_path))
        (site / "sitecustomize.py").write_text(sitecustomize)
        env = {**os.environ, "PYTHONPATH": str(site), SETTINGS: json.dumps(settings | changes)}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen([sys.executable, program], env=env, **output))
        return started[-1]

    yield run
    for process in started:
        process.terminate()
        process.wait()
