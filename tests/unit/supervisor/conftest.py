import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints import (
    judging,
    snapshots,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.node import roles
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import observed


@pytest.fixture
def quick_snapshots(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(observed, "folder_of", lambda run_id: tmp_path / run_id)
    monkeypatch.setattr(snapshots, "_LOOK_EVERY", 0.02)
    monkeypatch.setattr(snapshots, "_LOOK_AGAIN", 0.02)
    monkeypatch.setattr(snapshots, "_STATUS_EVERY", 0.2)
    monkeypatch.setattr(snapshots, "_UNSEEN_AFTER", 0.2)
    monkeypatch.setattr(snapshots, "_IDLE_SHARE", 0)
    monkeypatch.setattr(judging, "QUIET_SECONDS", 0.5)
    monkeypatch.setattr(roles, "_STEADY_SECONDS", 0.3)
