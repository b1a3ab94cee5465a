"""The bundle itself: on this machine's CPU, and on its GPUs if it has any."""

import shutil
import sys
import time

import pytest
import torch

from ansible_collections.gpufleet.ops.plugins.module_utils._common.processes import is_alive
from ansible_collections.gpufleet.ops.plugins.plugin_utils._burn.reading import read_burn
from ansible_collections.gpufleet.ops.plugins.plugin_utils._burn.verdict import judge
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.bundle import bundle
from tests.support.burn_faults import ONE_BIT, ONE_BIT_ONCE, after_each_product

needs_a_gpu = pytest.mark.skipif(
    not (torch.cuda.is_available() and shutil.which("nvidia-smi")),
    reason="needs an NVIDIA GPU, and a PyTorch that is built for CUDA",
)


def result_of(process):
    log, _ = process.communicate()
    return read_burn(log, process.returncode)


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


def test_hosts_agree_however_they_find_pytorch_and_one_wrong_bit_is_outvoted(start, tmp_path):
    from_pip = script(tmp_path / "torchrun", f"#!{sys.executable}\nraise SystemExit(9)\n")
    wrapper = f'#!/bin/sh\nexec {sys.executable} -m torch.distributed.run "$@"\n'
    hosts = {
        "pip": start(torchrun=from_pip),
        "wrapper": start(torchrun=script(tmp_path / "wrapper", wrapper)),
        "wrong": start(ONE_BIT),
    }
    judged = judge({host: result_of(process) for host, process in hosts.items()}, {})
    bits = {host: [gpu["bits"] for gpu in result.gpus] for host, result in judged.items()}
    assert bits == {"pip": ["agree"], "wrapper": ["agree"], "wrong": ["outvoted"]}, judged
    (cpu,) = judged["pip"].gpus
    assert (
        min(cpu[test] for test in ("matmul_tflops", "memory_gbs", "to_gpu_gbs", "to_host_gbs")) > 0
    )


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"torchrun": "/nowhere/torchrun"}, "/nowhere/torchrun does not start: No such file"),
        ({"sitecustomize": "import sys; sys.modules['torch'] = None"}, "ModuleNotFoundError"),
        ({"device": "cuda", "nvidia_smi": "/nowhere/smi"}, "No NVIDIA driver was found"),
    ],
)
def test_missing_software_is_not_the_hardwares_fault(start, how, words):
    judged = judge({"node1": result_of(start(**how))}, {})["node1"]
    assert judged.verdict == "inconclusive"
    assert [finding.code for finding in judged.findings] == ["burn_not_run"]
    assert words in judged.findings[0].message


def test_the_bundle_fits_in_a_pods_variable():
    assert len(bundle("_burn.main")) < 120 * 1024  # Linux passes 128 KiB


def test_it_ends_itself_at_its_deadline(start):
    process = start(seconds=600, deadline=1)
    process.communicate()  # returns only when no worker holds the pipe
    assert process.returncode == 124


def test_no_worker_outlives_a_burn_that_is_ended(start, tmp_path):
    note = tmp_path / "pid"
    process = start(after_each_product(f"open('{note}', 'w').write(str(os.getpid())); spin(600)"))
    while not (note.exists() and note.read_text()):
        assert process.poll() is None
        time.sleep(0.05)
    process.terminate()
    assert process.wait() == 124
    assert not is_alive(int(note.read_text()))


@needs_a_gpu
def test_healthy_gpus_pass_twice_with_the_same_bits(start):
    first, second = ({"here": result_of(start(device="cuda", seconds=20))} for _try in range(2))
    judged = judge(first, second)["here"]
    print(*judged.gpus, sep="\n")
    assert judged.verdict == "pass", judged.findings
    for gpu in judged.gpus:
        if gpu["verdict"] != "skipped":
            assert gpu["matmul_tflops"] > 1
            assert gpu["memory_gbs"] > gpu["to_gpu_gbs"] > 1
            assert gpu["max_temperature_c"] > 0
            assert gpu["min_sm_clock_mhz"] > 0


@needs_a_gpu
def test_one_wrong_bit_on_a_gpu_is_seen(start):
    judged = judge({"here": result_of(start(ONE_BIT_ONCE, device="cuda", seconds=5))}, {})["here"]
    assert {gpu["bits"] for gpu in judged.gpus} - {None} == {"unstable"}
