from xml.etree import ElementTree

from tests.lab.hardware import make_host
from tests.lab.nvidia_smi import render_list, render_xml, respond


def test_xml_shows_a_fault_on_its_own_card_only():
    host = make_host(2, "NVIDIA H100 80GB HBM3", 81559)
    host["gpus"][1].update(
        link_width=8, ecc_uncorrectable=3, processes=[{"pid": 7, "name": "a<&b", "memory_mib": 5}]
    )
    cards = ElementTree.fromstring(render_xml(host)).findall("gpu")
    assert [card.findtext("fb_memory_usage/total") for card in cards] == ["81559 MiB"] * 2
    assert [card.findtext(".//current_link_width") for card in cards] == ["16x", "8x"]
    assert [card.findtext("ecc_errors/volatile/dram_uncorrectable") for card in cards] == ["0", "3"]
    assert [card.findtext("processes/process_info/process_name") for card in cards] == [
        None,
        "a<&b",
    ]


def test_mig_profiles_appear_in_the_list_only():
    host = make_host(1, mig=["3g.40gb", "1g.10gb"])
    uuid = host["gpus"][0]["mig_devices"][1]["uuid"]
    assert render_list(host).splitlines()[2] == f"  MIG 1g.10gb     Device  1: (UUID: {uuid})"
    assert "1g.10gb" not in render_xml(host)
    assert len(ElementTree.fromstring(render_xml(host)).findall("gpu/mig_devices/mig_device")) == 2


def test_exit_codes():
    assert respond(make_host(), ["--xml-format", "-q"])[1] == 0
    assert respond(make_host(), ["topo", "-m"])[1] == 2
    assert respond(make_host(0), ["-L"]) == ("No devices were found\n", 6)
