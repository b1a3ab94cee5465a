import pytest
import yaml

from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.overview import table_of

RUN = {
    "name": "a-run-with-a-name-that-makes-the-table-wider-than-a-terminal",
    "status": "running",
    "last_step": 12345,
    "loss": 3.691,
    "steps_per_second": 0.119,
    "restarts": 2,
    "goodput": 0.42,
    "findings": [],
    "attempts": [],
}
COPY = {"step": 12000, "age": 36, "shared": False, "hosts": ["a", "b"]}


@pytest.mark.parametrize(
    ("checkpoint", "cells"),
    [
        (None, ["-", "-", "-"]),
        (COPY, ["12,000", "36s", "a,b"]),
        ({**COPY, "hosts": list("abcde")}, ["12,000", "36s", "a,b,c,+2"]),
        ({**COPY, "step": None, "shared": True}, ["-", "36s", "shared"]),
    ],
)
def test_a_run_has_one_row_that_yaml_does_not_fold(checkpoint, cells):
    table = table_of([{**RUN, "checkpoint": checkpoint}])
    assert table[1].split()[1:] == ["running", "12,345", "3.691", "0.119/s", "2", "42%", *cells]
    assert yaml.safe_dump(table).count("\n") == 2


def test_findings_are_followed_by_their_fix():
    left = {"code": "run_ranks_left", "severity": "warning", "fix": "Stop it again."}
    findings = [{**left, "message": "On a."}, {**left, "message": "On b."}]
    table = table_of([{**RUN, "name": "gpt", "checkpoint": None, "findings": findings}])
    assert table[2:] == [
        "gpt: run_ranks_left: On a.",
        "gpt: run_ranks_left: On b.",
        "Fix - Stop it again.",
    ]
