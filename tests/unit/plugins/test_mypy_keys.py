import re
import subprocess
import sys

import pytest

from tests.lab.paths import CHECKOUT

pytest.importorskip("mypy", reason="the linters are not installed beside the newest ansible-core")

SOURCE = """
from typing import TypedDict

class Status(TypedDict, total=False):
    busy: bool

class Failure(TypedDict):
    reason: str

def read(status: Status, either: Status | Failure, other: dict[str, int]) -> bool | None:
    assert "busy" in status and "reason" in either and other.get("anything")
    assert "bsuy" not in status and "raeson" in either and status.get("bussy")
    return status.get("busy")
"""


def test_mypy_refuses_a_misspelt_optional_key(tmp_path):
    (tmp_path / "slips.py").write_text(SOURCE)
    command = [sys.executable, "-m", "mypy", f"--cache-dir={tmp_path}", tmp_path / "slips.py"]
    said = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout
    complaints = set(re.findall(r"error: (.*?)  ", said))
    assert complaints == {
        f'The TypedDict has no key "{key}"' for key in ("bsuy", "raeson", "bussy")
    }
