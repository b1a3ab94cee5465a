"""Skimming NCCL's output must give what reading each of its lines does."""

import random
import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.filter.nccl_tests_table import nccl_tests_table
from ansible_collections.gpufleet.ops.plugins.filter.nccl_verdict import nccl_verdict
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common import log_blocks
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl import log_files
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.debug_lines import (
    LITERALS,
    statements_in,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.debug_log import DebugLog
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.reading import Reading
from tests.support import long_logs

HEAD = "gpu-1:41:45 [0] NCCL"
CHANNEL = f"{HEAD} INFO Channel 00/0 : 7[7] -> 8[0]"
LINES = (
    f"{CHANNEL} [send] via NET/IB/0/GDRDMA",
    f"{CHANNEL} [send] via NET/IB/0",
    f"{CHANNEL} [receive] via NET/Socket/0",
    f"{CHANNEL} [send] via NET/AWS Libfabric/0/GDRDMA",
    f"{CHANNEL} via P2P/MNNVL",
    f"{CHANNEL} via SHM/direct/direct",
    f"{HEAD} INFO NET/OFI Selected Provider is tcp",
    f"{HEAD} WARN Cuda failure 2",
    f"{HEAD} WARN Got non-fatal async event",
    "NCCL version 2.21.5+cuda12.4",
    "ncclSystemError: System call failed",
    "Test NCCL failure common.cu:1005",
    "Watchdog caught collective operation timeout",
)
DAMAGE = ("\x1b[0m", "#033[0m", "\b", "é", "\f", "\r", "\udc80", LINES[0])


def read_each_line(text):
    log = DebugLog()
    for line in text.splitlines():
        log.read(line)
    return log.verdict()


def mixed_log(rng):
    kinds = rng.sample(LINES, rng.randint(1, 4))
    place = rng.randrange(len(kinds[0]))
    kinds.append(kinds[0][:place] + rng.choice(DAMAGE) + kinds[0][place:])
    text = "\n".join(rng.choices(kinds, k=80))
    return re.sub(r"\d", lambda digit: rng.choice(digit[0] * 9 + "23"), text)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(), st.sampled_from((50, 400, 3000)))
def test_any_mix_of_lines(seed, block_size):
    text = mixed_log(random.Random(seed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_blocks, "BLOCK_SIZE", block_size)
        assert nccl_verdict(text) == nccl_verdict(text.splitlines()) == read_each_line(text)


def test_more_kinds_of_line_than_have_a_number(monkeypatch):
    monkeypatch.setattr(log_blocks, "BLOCK_SIZE", 3000)
    text = "".join(f"{'h' * length}{LINES[2]}\n" for length in range(300))
    assert nccl_verdict(text) == read_each_line(text)


@pytest.mark.parametrize("line", LINES)
def test_a_line_says_nothing_without_a_literal(line):
    assert list(statements_in(line))
    for literal in LITERALS:
        line = line.replace(literal, "")
    assert not list(statements_in(line))


@pytest.mark.parametrize("log", long_logs.NCCL)
def test_a_long_log_as_text_and_as_a_file(log, tmp_path, monkeypatch):
    monkeypatch.setattr(log_blocks, "BLOCK_SIZE", 20_000)
    text = f"{long_logs.text_of(log, 600_000)}{LINES[7]}\n{LINES[1]}"
    path = tmp_path / "job.log"
    path.write_text(text)
    reading = Reading()
    reading.read(log_files._lines_of(str(path)))
    assert nccl_verdict(text) == reading.nccl.verdict() == read_each_line(text)


@pytest.mark.parametrize("filling", ["a", "1", " ", "[2026-", "h:1:1 [0] ", "/Shared", "1: "])
def test_a_huge_line_hides_nothing(filling):
    """A pattern that backtracked would take hours over these."""
    row = "  8  2  float  sum  -1  30.1  0.5  0.9  0  29.9  0.5  0.8  0"
    text = f"  8  2  float NCCL {filling * 300_000}\n{row}\n{LINES[0]}"
    assert nccl_tests_table(text)["peak_busbw_gbs"] == 0.9
    assert nccl_verdict(text)["channels"] == {"gdrdma": 1}


@pytest.mark.parametrize("before_cut", range(0, 120, 7))
def test_a_channel_at_the_end_of_a_huge_line(before_cut):
    padding = "\0" * (2 * log_blocks.BLOCK_SIZE + 512 - before_cut)
    assert nccl_verdict(padding + LINES[0])["channels"] == {"gdrdma": 1}
    assert nccl_verdict(f"{padding}NCCL failure{padding}")["error"]


@pytest.mark.parametrize("log_filter", [nccl_verdict, nccl_tests_table])
def test_a_huge_line_is_not_copied(log_filter):
    line = "\x1b[0mNCCL WARN " + "x" * 20_000_000
    tracemalloc.start()
    log_filter(line)
    log_filter([line])
    _size, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(line) / 4
