"""How gpu_facts and gpu_health_info end."""

from unittest import mock

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.shapes import checked
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.protocol import HealthResult
from ansible_collections.gpufleet.ops.plugins.modules import gpu_facts, gpu_health_info
from tests.lab.hardware import make_host, sysfs_classes
from tests.lab.nvidia_smi import render_xml
from tests.support.hosts import write_tree
from tests.support.options import options_of


def run(module, **options):
    """The stand-in for AnsibleModule, after the module has ended through it."""
    ansible = mock.Mock(params=options_of(module.__name__.rpartition(".")[2], **options))
    ansible.exit_json.side_effect = SystemExit
    ansible.fail_json.side_effect = SystemExit
    with (
        mock.patch.object(module, "AnsibleModule", return_value=ansible),
        pytest.raises(SystemExit),
    ):
        module.main()
    return ansible


def test_a_broken_driver_fails_gpu_facts(scripted_host):
    ansible = run(gpu_facts, **scripted_host("No devices were found"))
    assert ansible.fail_json.call_args.kwargs["ansible_facts"]["gpufleet"]["gpus"] is None


def test_the_health_checks_findings_neither_fail_it_nor_warn(scripted_host):
    ansible = run(gpu_health_info, **scripted_host("No devices were found"), min_shm_mib=1 << 40)
    result = checked(ansible.exit_json.call_args.kwargs, HealthResult)
    keys = {"changed", "health", "findings", "hardware", "link_counters", "pool_checks"}
    assert set(result) == {*keys, "options", "kernel_log_read", "uid"}
    assert result["health"] == "unhealthy"
    assert {"no_gpus", "shm_small"} <= {finding["code"] for finding in result["findings"]}
    ansible.warn.assert_not_called()


def test_a_health_check_that_cannot_be_made_fails_with_a_finding():
    stale = OSError("Stale file handle")
    with mock.patch.object(gpu_health_info, "check_health", side_effect=stale):
        ansible = run(gpu_health_info)
    (finding,) = ansible.fail_json.call_args.kwargs["findings"]
    assert finding["code"] == "os_error"


def test_the_result_has_its_declared_shape(scripted_host, tmp_path):
    write_tree(tmp_path / "class", sysfs_classes())
    options = scripted_host(render_xml(make_host(2, mig=["3g.40gb"])))
    ansible = run(gpu_health_info, **options, set_facts=True)
    result = checked(ansible.exit_json.call_args.kwargs, HealthResult)
    assert result["ansible_facts"] == {"gpufleet": result["hardware"]}
    assert all(result["hardware"][part] for part in ("gpus", "nics", "nvme"))
