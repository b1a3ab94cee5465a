import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu import facts
from tests.support.hosts import write_tree


@pytest.fixture
def scripted_host(tmp_path, monkeypatch):
    """Gives the options for a host with an empty sysfs, and a script for nvidia-smi.

    The script prints `output`, except for a plain `-q`, and goes on with the shell code `then`.
    """
    monkeypatch.setattr(facts, "own_address", lambda: "192.0.2.7")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def scripted_host(output, then=""):
        script = f'#!/bin/sh\ncd {tmp_path}\n[ "$*" = -q ] || cat output\n{then}'
        write_tree(tmp_path, {"output": output, "smi": script})
        (tmp_path / "smi").chmod(0o755)
        return {"nvidia_smi": str(tmp_path / "smi"), "sysfs_root": str(tmp_path)}

    return scripted_host
