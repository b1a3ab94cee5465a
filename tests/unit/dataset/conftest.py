import base64
import io
import zipfile

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset import inspection, node
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.bundle import bundle
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset import staging, workers
from tests.unit.dataset.folder_fleet import HOSTS, FolderFleet


@pytest.fixture(scope="session")
def unpacked_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(bundle("_dataset.worker")))) as zipped:
        zipped.extractall(folder)
    return folder


@pytest.fixture
def fleet(tmp_path, monkeypatch, unpacked_bundle):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(inspection, "own_address", lambda: "127.0.0.1")
    # Hosts are called one after another here, so no call may wait for long.
    monkeypatch.setattr(workers, "_POLL", 0.02)
    monkeypatch.setattr(workers, "_SILENCE", 0.1)
    monkeypatch.setattr(staging, "_PAUSE", 0)
    fleet = FolderFleet(tmp_path, HOSTS, unpacked_bundle)
    monkeypatch.setattr(node, "spawn_worker", fleet.spawn_worker)
    return fleet
