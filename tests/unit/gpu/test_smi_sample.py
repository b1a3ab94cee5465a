"""The short query of nvidia-smi, and the kernel log read from a cursor."""

from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.kernel_log import (
    KernelLog,
    number_of,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi import Answer
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_sample import (
    address_in,
    sample_gpus,
)
from tests.lab.hardware import make_host
from tests.lab.nvidia_smi import respond
from tests.support.hosts import facts_of

SAMPLED = (
    "index",
    "name",
    "uuid",
    "pci_bus_id",
    "temperature_c",
    "sm_clock_mhz",
    "power_draw_w",
    "pcie_width",
    "pcie_max_width",
    "ecc_uncorrectable",
    "slowdowns",
)


class EditedSmi:
    """The lab's nvidia-smi, with its output changed by `edit`."""

    def __init__(self, host, edit=str, exit_code=0):
        self._host = host
        self._edit = edit
        self._exit_code = exit_code

    def ask(self, *arguments):
        text, _exit_code = respond(self._host, list(arguments))
        return Answer(self._exit_code, self._edit(text))


def test_the_short_query_agrees_with_the_long_one():
    host = make_host(3, name="Some GPU, with a comma")
    events = ["sw_power_cap", "hw_slowdown", "hw_thermal_slowdown"]
    host["gpus"][1].update(clock_events=events, ecc_uncorrectable=2, link_width=8)
    sampled = sample_gpus(EditedSmi(host)).gpus
    for short, long in zip(sampled, facts_of(host)["gpus"], strict=True):
        assert [short[key] for key in SAMPLED] == [long[key] for key in SAMPLED]


@pytest.mark.parametrize("value", ["[N/A]", "N/A", "[Not Supported]", "[Unknown Error]"])
def test_a_value_that_a_card_lacks_is_none(value):
    host = make_host(1)
    host["gpus"][0].update(ecc_uncorrectable=value, temperature_c=value)
    (gpu,) = sample_gpus(EditedSmi(host)).gpus
    assert [gpu["ecc_uncorrectable"], gpu["temperature_c"]] == [None, None]
    assert not gpu["reset_required"]


def test_the_gpus_beside_a_lost_one_are_still_read():
    def lose_the_first(text):
        complaint = "Unable to determine the device handle for GPU0: 0000:07:00.0: Unknown Error"
        return "\n".join([complaint, *text.splitlines()[1:]])

    sample = sample_gpus(EditedSmi(make_host(3), lose_the_first, exit_code=255))
    assert ([gpu["index"] for gpu in sample.gpus], sample.lost) == ([1, 2], ["0000:07:00"])


def test_output_that_breaks_off_loses_no_gpu():
    with pytest.raises(FleetError, match="exited with -9"):
        sample_gpus(EditedSmi(make_host(3), lambda text: text.splitlines()[0], exit_code=-9))


@given(st.integers(0, 400), st.text(max_size=12))
def test_any_output_is_a_sample_or_a_finding(place, noise):
    smi = EditedSmi(make_host(2), lambda text: text[:place] + noise + text[place + 5 :])
    with suppress(FleetError):
        sample = sample_gpus(smi)
        assert sample.gpus
        assert sample.lost == []


@pytest.mark.parametrize("text", ["00000008:3B:00.0", "PCI:0008:3b:00", "for GPU0008:3B:00.0: x"])
def test_an_address_is_the_same_however_it_is_written(text):
    assert address_in(text) == "0008:3b:00"


def test_the_kernel_log_gives_each_record_once(tmp_path):
    path = tmp_path / "kmsg"
    path.write_text("6,0,0,-;Linux version\n SUBSYSTEM=acpi\n")
    with closing(KernelLog(path)) as log, path.open("a", buffering=1) as kernel:
        assert list(map(number_of, log.new_records())) == [0, -1]
        assert log.new_records() == []
        kernel.write("4,1,5000,-,caller=T12;NVRM: more\n")
        assert list(map(number_of, log.new_records())) == [1]
