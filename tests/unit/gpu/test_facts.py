"""gather, with a script in the place of nvidia-smi."""

import os

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.facts import gather
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi import candidates
from tests.lab.hardware import make_host
from tests.lab.nvidia_smi import render_xml
from tests.support import samples
from tests.support.hosts import write_tree
from tests.support.options import options_of

XML = render_xml(make_host(2))
PLAIN = (
    "Attached GPUs : 1\nGPU 00000000:07:00.0\n    Product Name : NVIDIA A30\n    Processes : None\n"
)


@pytest.fixture
def gathered(scripted_host):
    def gathered(output, then="", **options):
        hardware = gather(options_of("gpu_facts", **scripted_host(output, then), **options))
        findings = [(finding.code, finding.severity) for finding in hardware.findings]
        return hardware.facts["gpus"], findings

    return gathered


@pytest.mark.parametrize(
    ("output", "code"),
    [
        (
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. "
            "Make sure",
            "driver_not_loaded",
        ),
        (
            "Failed to initialize NVML: Driver/library version mismatch\n"
            "NVML library version: 535.1",
            "driver_mismatch",
        ),
        (
            "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.",
            "driver_library_missing",
        ),
        ("Unable to determine the device handle for GPU0000:1B:00.0: Unknown Error", "gpu_lost"),
        ("No devices were found", "no_gpus"),
        ("Failed to initialize NVML: Insufficient Permissions", "driver_no_permission"),
        ("Failed to initialize NVML: Unknown Error", "driver_nvml_error"),
        ("Segmentation fault", "driver_broken"),
        (render_xml(make_host(0)), "no_gpus"),
    ],
)
def test_a_broken_driver_is_a_finding_and_never_zero_gpus(gathered, output, code):
    assert gathered(output, "exit 9") == (None, [(code, "error")])


@pytest.mark.parametrize(("path", "expected"), samples.published("nvidia-smi/driver"))
def test_published_errors(gathered, path, expected):
    assert gathered(path.read_text()) == (None, [("driver_nvml_error", "error")])


@pytest.mark.parametrize("output", ["", XML[:-200], XML.replace("</uuid>", "")])
def test_unreadable_xml(gathered, output):
    assert gathered(output) == (None, [("smi_unreadable", "error")])


def test_plain_output_stands_in_for_unreadable_xml(gathered):
    gpus, findings = gathered("<nvidia_smi_log>", f"printf '{PLAIN}'")
    assert [gpu["name"] for gpu in gpus] == ["NVIDIA A30"]
    assert findings[0] == ("smi_unreadable", "warning")


def test_a_field_that_is_not_available(gathered):
    gpus, findings = gathered(XML.replace("<total>81920 MiB", "<total>N/A", 1))
    assert ([gpu["memory_mib"] for gpu in gpus], findings) == (
        [None, 81920],
        [("gpu_fields_missing", "warning")],
    )


def test_a_complaint_beside_a_whole_answer(gathered):
    gpus, findings = gathered(XML + "WARNING: infoROM is corrupted at gpu 0000:07:00.0", "exit 14")
    assert (len(gpus), findings) == (2, [("smi_complaint", "warning")])


def test_a_hung_driver_times_out(gathered):
    assert gathered("", "sleep 60", timeout=0.2) == (None, [("smi_timeout", "error")])


def test_without_root_the_containers_library_is_preloaded(tmp_path, monkeypatch):
    write_tree(
        tmp_path, {"usr/bin/nvidia-smi": "", "usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1": ""}
    )
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert candidates(None, 1, tmp_path)[-1].command[1:] == (
        f"LD_PRELOAD={tmp_path}/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1",
        f"{tmp_path}/usr/bin/nvidia-smi",
    )


def test_a_call_that_was_begun_runs_beside_the_next_and_only_once(scripted_host, tmp_path):
    # Each call waits for the other to have started.
    meet = 'echo >> "$1"; until [ -e first ] && [ -e second ]; do sleep 0.01; done'
    (smi,) = candidates(scripted_host("answer", meet)["nvidia_smi"], timeout=20)
    smi.begin("first")
    assert smi.ask("second").exit_code == 0
    assert smi.ask("first").text.startswith("answer")
    assert (tmp_path / "first").read_text() == "\n"


def test_a_call_that_was_begun_and_hangs_is_a_timeout(scripted_host):
    (smi,) = candidates(scripted_host("", "sleep 60")["nvidia_smi"], timeout=0.1)
    smi.begin("nvlink")
    with pytest.raises(FleetError, match="no answer"):
        smi.ask("nvlink")
