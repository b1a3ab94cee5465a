"""rclone goes only to the hosts that read the bucket."""

import os
import shutil

import pytest

from tests.lab.object_store import tree_checksum
from tests.lab.paths import PARTS
from tests.support.s3_store import keep_off_aws, running_store
from tests.unit.dataset.folder_fleet import HOSTS, outcomes

RCLONE = shutil.which("rclone", path=PARTS / "bin")
pytestmark = pytest.mark.skipif(not RCLONE, reason="`make setup` installs rclone")

FILES = {"only.bin": bytes(100)}  # the tests' workers would share out even tiny files


@pytest.fixture
def stage(fleet, monkeypatch, tmp_path):
    """It returns the outcomes, and the hosts that were sent rclone."""
    keep_off_aws(monkeypatch, tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "programs"))
    call_node = fleet.modules["gpufleet.ops._dataset_node"]

    def call_in_own_home(host, options):
        monkeypatch.setenv("HOME", str(tmp_path / host))
        return call_node(host, options)

    def copy(host, options):
        folder = tmp_path / host / options["dest"].removeprefix("~/")
        folder.mkdir(parents=True)
        os.symlink(options["src"], folder / "rclone")
        return {"changed": True}

    fleet.modules = {"gpufleet.ops._dataset_node": call_in_own_home, "ansible.builtin.copy": copy}

    def stage(**options):
        fleet.calls.clear()
        s3 = {"endpoint": store.endpoint, "access_key": "tester", "secret_key": "hunter2"}
        results = fleet.stage(src="s3://data/set", s3=s3, rclone=RCLONE, **options)
        return outcomes(results), [host for module, host in fleet.calls if "copy" in module]

    with running_store() as store:
        store.objects = {f"set/{key}": content for key, content in FILES.items()}
        yield stage


def test_one_host_gets_it_for_a_small_dataset_and_none_that_a_peer_fills(stage, fleet):
    assert stage() == (dict.fromkeys(HOSTS, "changed"), ["a"])
    shutil.rmtree(fleet.root / "c")
    assert stage() == ({"a": "ok", "b": "ok", "c": "changed"}, [])


def test_hosts_get_it_when_their_peer_fails(stage, fleet):
    stage(hosts=["a"])
    fleet.faults = {"a": "wrong_bytes"}
    assert stage() == ({"a": "ok", "b": "changed", "c": "changed"}, ["b", "c"])
    assert fleet.files_on("c") == FILES


@pytest.mark.parametrize("pinned", [False, True])
def test_hosts_get_it_when_their_own_is_unfit(stage, tmp_path, pinned):
    unfit = tmp_path / "programs/rclone"
    unfit.parent.mkdir()
    unfit.write_text("#!/bin/sh\n[ $1 = version ] && echo rclone v1.53.3\n")
    unfit.chmod(0o755)
    options = {"hosts": ["a"]}
    if pinned:
        options["checksum"] = tree_checksum(FILES)
    assert stage(check_mode=True, **options) == ({"a": "changed"}, [])
    assert stage(**options) == ({"a": "changed"}, ["a"])
