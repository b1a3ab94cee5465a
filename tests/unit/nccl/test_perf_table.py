import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.filter.nccl_tests_table import nccl_tests_table
from tests.support import samples

HEADER = "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"
PARTS = ["  1024  256  float  sum  -1", "  20.5  0.05  0.09  2", "  19.0  0.06  0.11  0\n"]
DEBUG = "gpu-7:41:45 [0] NCCL INFO AllReduce: opCount 0 count 256 datatype 7\n"


@pytest.mark.parametrize(("path", "expected"), samples.published("nccl-tests/"))
def test_samples(path, expected):
    table = nccl_tests_table(path.read_text())
    assert (table["ranks"], len(table["rows"]), table["wrong"]) == (
        expected["ranks"],
        expected["rows"],
        expected["wrong"],
    )
    assert (table["peak_busbw_gbs"], table["avg_busbw_gbs"]) == (
        expected["peak_busbw_gbps"],
        expected["avg_busbw_gbps"],
    )


@given(st.lists(st.integers(0, 3), min_size=3, max_size=3), st.booleans())
def test_debug_lines_anywhere_in_a_row_change_nothing(interruptions, header):
    text = HEADER * header + "".join(DEBUG * number + part for number, part in zip(interruptions, PARTS, strict=True))
    table = nccl_tests_table(text)
    assert (len(table["rows"]), table["peak_busbw_gbs"], table["wrong"]) == (1, 0.11, 2)


def test_a_rounding_error_in_an_old_table_is_harmless():
    old = "# size count type redop time algbw busbw error\n"
    old += "[1,0]<stdout>: 8 2 float sum 34.1 0.1 0.2 5e-07 33.5 0.1 0.3 5e-07\n"
    table = nccl_tests_table(old)
    assert (table["peak_busbw_gbs"], table["wrong"]) == (0.3, 0)


def test_no_table_is_no_bandwidth():
    assert nccl_tests_table("") == {
        "ranks": None,
        "rows": [],
        "peak_busbw_gbs": None,
        "avg_busbw_gbs": None,
        "wrong": 0,
    }
