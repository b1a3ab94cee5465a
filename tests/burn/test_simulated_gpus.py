"""The path for GPUs, with real workers. CUDA is played by the CPU, and nvidia-smi by the lab's."""

import json
import multiprocessing
import os
import signal
import sys
import time
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Timer
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode

from ansible_collections.gpufleet.ops.plugins.module_utils._burn import burn, cards, work
from ansible_collections.gpufleet.ops.plugins.module_utils._burn.schedule import Step
from tests.lab import nvidia_smi
from tests.lab.hardware import make_host

GIB = 1 << 30
torch.set_num_threads(1)  # the workers are forked, which a pool of threads does not survive


class OnTheCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kept = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        if kept.get("device") == "cuda":
            kept["device"] = "cpu"
        return function(*args, **kept)


class Event:
    def __init__(self, *, enable_timing):
        assert enable_timing

    def record(self):
        self.at = time.perf_counter()

    def synchronize(self):
        pass

    def elapsed_time(self, end):
        return (end.at - self.at) * 1000


@pytest.fixture
def card(monkeypatch):
    card = SimpleNamespace(name="A100", total_memory=80 * GIB, major=8, multi_processor_count=108)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _index: card)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (79 * GIB, 80 * GIB))
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(work, "_LARGE_CARD", work._Sizes(64, 3, 1 << 16, 1 << 12))
    with OnTheCpu():
        yield card


@pytest.fixture
def host(tmp_path, monkeypatch, settings, card):
    """`run` gives each GPU's record. `faults` are by index, and act after each product."""
    described = make_host(4)
    uuids = [gpu["uuid"] for gpu in described["gpus"]]
    description, smi = tmp_path / "gpus.json", tmp_path / "nvidia-smi"
    source = Path(nvidia_smi.__file__).read_text().replace(nvidia_smi.DESCRIPTION, str(description))
    smi.write_text(f"#!{sys.executable} -IS\n{source}")
    smi.chmod(0o755)
    monkeypatch.setattr(cards, "_SAMPLE_SECONDS", 0.05)
    matmul = torch.matmul

    def publish():
        draft = tmp_path / f"draft-{os.getpid()}"
        draft.write_text(json.dumps(described))
        draft.replace(description)

    def run(faults=None, **changes):
        calls = []

        def multiply(left, right, *, out):
            matmul(left, right, out=out)
            calls.append(1)
            fault = (faults or {}).get(uuids.index(os.environ["CUDA_VISIBLE_DEVICES"]))
            if fault and len(calls) == 10:
                fault(out)

        monkeypatch.setattr(torch, "matmul", multiply)
        publish()
        return burn.burn(settings | {"device": "cuda", "nvidia_smi": str(smi)} | changes)

    return SimpleNamespace(gpus=described["gpus"], uuids=uuids, run=run, publish=publish)


def kinds(records):
    return [record["fault"] and record["fault"]["kind"] for record in records]


def raising(error):
    def fault(_product):
        raise error

    return fault


def test_idle_gpus_are_measured_and_busy_or_split_ones_are_left_alone(host):
    host.gpus[0]["processes"] = [{"pid": 7, "name": "train.py", "memory_mib": 900}]
    host.gpus[1]["mig_current"] = "Enabled"
    host.gpus[3].update(temperature_c=88, sm_clock_mhz=900, clock_events=["sw_thermal_slowdown"])
    busy, split, cool, hot = records = host.run(seconds=3)

    assert [record["uuid"] for record in records] == host.uuids
    assert kinds(records) == ["busy", "mig", None, None]
    assert "train.py (pid 7)" in busy["fault"]["detail"]
    assert busy["setup"] is split["setup"] is None
    assert [len(rates) for rates in cool["rates"].values()] == [5] * 4
    assert cool["setup"]["dtype"] == "bfloat16"
    assert cool["card"]["pcie_generation"] == 4
    assert len(cool["digests"].keys() | hot["digests"].keys()) == 1
    assert hot["sensors"] == {
        "max_temperature_c": 88,
        "min_sm_clock_mhz": 900,
        "max_power_w": 61.5,
        "slowdowns": ["sw_thermal_slowdown"],
    }


def test_only_the_chosen_gpus_are_loaded_and_an_old_card_gets_fp16(host, card):
    card.major = 7
    (record,) = host.run(gpus=[host.uuids[2], "GPU-of-another-pod"], seconds=0.1)
    assert (record["uuid"], record["setup"]["dtype"]) == (host.uuids[2], "float16")


def test_the_gpus_are_free_again_when_the_burn_reports(host, monkeypatch):
    kill = BaseProcess.kill
    monkeypatch.setattr(BaseProcess, "kill", lambda process: Timer(0.5, kill, [process]).start())
    host.run(gpus=host.uuids[:2], seconds=0.1)
    assert not multiprocessing.active_children()


def test_a_pod_without_nvidia_smi_loads_the_gpus_that_it_was_told(host):
    (record,) = host.run(gpus=host.uuids[:1], nvidia_smi="/nowhere", seconds=0.1)
    assert (record["fault"], record["card"], record["sensors"]) == (None, None, None)
    assert len(record["rates"]) == 4


def test_a_gpu_that_breaks_takes_no_other_with_it(host):
    crash = RuntimeError("CUDA error: an illegal instruction was encountered\nFor debugging…")
    faults = {
        0: raising(crash),
        1: raising(torch.OutOfMemoryError("CUDA out of memory.")),
        2: lambda _product: signal.raise_signal(signal.SIGUSR1),
    }
    records = host.run(faults, seconds=0.5)
    assert kinds(records) == ["crashed", "out_of_memory", "crashed", None]
    assert records[0]["fault"]["detail"].endswith("an illegal instruction was encountered")
    assert len(records[3]["rates"]) == 4


def test_a_gpu_that_hangs_is_given_up(host, monkeypatch):
    monkeypatch.setattr(burn, "HANG_SECONDS", 3)
    records = host.run({0: lambda _product: time.sleep(600)}, gpus=host.uuids[:2], seconds=0.2)
    assert kinds(records) == ["hung", None]
    assert len(records[1]["rates"]) == 4


def test_a_gpu_whose_memory_is_held_by_an_unseen_process_is_left_alone(host, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (40 * GIB, 80 * GIB))
    assert kinds(host.run()) == ["busy"] * 4


def test_it_makes_way_for_a_process_that_comes_during_the_burn(host):
    def arrive(_product):
        host.gpus[0]["processes"] = [{"pid": pid, "name": "a", "memory_mib": 9} for pid in (7, 8)]
        host.publish()

    assert kinds(host.run({0: arrive}, gpus=host.uuids[:1], seconds=20)) == ["busy"]


def test_one_wrong_bit_in_one_product_is_counted(host):
    def flip(product):
        product.view(torch.int16)[63, 63] ^= 1

    (record,) = host.run({0: flip}, gpus=host.uuids[:1], seconds=0.3)
    assert sorted(record["digests"].values())[:-1] == [1]


def test_every_bit_of_a_word_changes_the_digest(card):
    load = work.Load("cuda")
    digests = set()
    for bit in range(65):
        load._batches["matmul_tflops"].call()
        if bit < 64:
            load._products.view(torch.uint8)[0, 0, bit // 8] ^= 1 << bit % 8
        digests.add(load._take_digests()[0])
    assert len(digests) == 65


def test_rates_count_operations_and_bytes_as_the_floors_do(card, monkeypatch):
    monkeypatch.setattr(Event, "elapsed_time", lambda _start, _end: 3.0)  # 1 ms for each call
    load = work.Load("cuda")
    expected = {
        "matmul_tflops": 2 * 64**3 / 1e9,
        "memory_gbs": 3 * (1 << 16) / 1e6,
        "to_gpu_gbs": (1 << 12) / 1e6,
        "to_host_gbs": (1 << 12) / 1e6,
    }
    for test, rate in expected.items():
        assert load.run(Step(test, 0.01, 1))[0] == [pytest.approx(rate, rel=1e-3)]
