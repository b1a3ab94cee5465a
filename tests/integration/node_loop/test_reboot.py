"""The lab's own reboot, on which the tests of `repair` rely."""

import pytest

from tests.lab.processes import wait_until
from tests.support.lab import needs_root

_BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture
def harmless(lab):
    """No test runs a power command before each is known to be the lab's script."""
    for name in ("halt", "poweroff", "reboot", "shutdown", "telinit"):
        for path in (f"$(command -v {name})", f"/sbin/{name}", f"/usr/sbin/{name}"):
            assert "/run/bmc/reboot" in lab.on("node3", f"head -c 400 {path} | cat -v")
    assert lab.run("ssh", "node3", "command -v systemctl").returncode


@needs_root
def test_a_reboot_cycles_the_power_of_that_node_alone(lab, harmless):
    before = lab.on("node3", f"touch /run/lost /root/kept; {_BOOT_ID}").strip()
    of_neighbour = lab.on("node2", _BOOT_ID)
    for refused in ("poweroff", "shutdown -h now", "shutdown -r -c"):
        assert lab.run("ssh", "node3", refused).returncode == 1

    def is_back():
        status = lab.get("node", "node3")["status"]
        has_gpus = status["allocatable"]["nvidia.com/gpu"] == "8"
        conditions = {each["type"]: each["status"] for each in status["conditions"]}
        return status["nodeInfo"]["bootID"] != before and has_gpus and conditions["Ready"] == "True"

    lab.on("node3", "shutdown -r now")
    wait_until(is_back, "node3 is not back")
    assert lab.on("node3", f"rm /root/kept && test ! -e /run/lost && {_BOOT_ID}").strip() != before
    assert lab.on("node2", _BOOT_ID) == of_neighbour
