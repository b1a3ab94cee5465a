from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Literal, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._common.shapes import ShapeError, checked


class Port(TypedDict):
    state: Literal["up", "down"]
    rate: float | None


class RequiredOfHost(TypedDict):
    ports: dict[str, Port]
    spare: Port | None
    files: list[tuple[str, int]]


class Host(RequiredOfHost, total=False):
    rack: str


@dataclass
class Attempt:
    number: int
    cause: str | None = None


@dataclass
class Journal:
    last: Attempt | None
    attempts: list[Attempt] = field(default_factory=list)


HOST = {"ports": {"a": {"state": "up", "rate": 200}}, "spare": None, "files": [["x", 1]]}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*HOST]), inner),
)


def test_optional_and_unknown_keys_pass():
    assert checked(HOST, Host) is HOST
    assert checked({**HOST, "rack": "r1", "from_a_later_release": 1}, Host)["rack"] == "r1"


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        ({"ports": {"a": {"state": "up"}}}, "ports.a.rate is missing"),
        ({"ports": {"a": {"state": "on", "rate": 1}}}, "ports.a.state is none of up, down"),
        ({"spare": {"state": "up", "rate": "s3cr3t"}}, "spare.rate is text, not a number"),
        ({"files": [["x", True]]}, "files.0.1 is true or false, not a whole number"),
        ({"files": [["x"]]}, "files.0 has 1 items, not 2"),
        ({"rack": None}, "rack is null, not text"),
    ],
)
def test_a_fault_is_named_by_its_place(edit, complaint):
    with pytest.raises(ShapeError) as raised:
        checked({**HOST, **edit}, Host)
    assert str(raised.value) == complaint


def test_a_dataclass_comes_back_as_it_was_saved(tmp_path):
    journal = Journal(Attempt(2), [Attempt(1, "killed"), Attempt(2)])
    state.save(tmp_path / "file", 1, asdict(journal))
    assert state.load(tmp_path / "file", 1, Journal) == journal


def test_a_later_format_is_refused_whatever_its_shape(tmp_path):
    state.save(tmp_path / "file", 2, {"all": "new"})
    with pytest.raises(FleetError) as raised:
        state.load(tmp_path / "file", 1, Host)
    assert raised.value.finding.code == "state_too_new"


@given(key=st.sampled_from(["format", *HOST]), value=JSON)
def test_a_damaged_file_gives_a_finding_or_a_usable_value(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps({"format": 1, **HOST, key: value}))
    try:
        host = state.load(path, 1, Host)
    except FleetError as error:
        code = error.finding.code
    else:
        code = None
        assert all(port["state"] for port in host["ports"].values())
        assert all(size + 1 > size for _name, size in host["files"])
    assert code in (None, "state_unreadable", "state_too_new")
