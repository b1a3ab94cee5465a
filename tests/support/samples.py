"""Output that other people published. It is not part of the project, so the tests that read it can be skipped."""

import json

import pytest

from tests.lab.paths import CHECKOUT

FOLDER = CHECKOUT.parent / "shared/samples"
_ABSENT = [
    pytest.param(
        None, None, marks=pytest.mark.skip(reason="the public samples are not beside the checkout")
    )
]


def published(prefix, suffix=""):
    """Cases of (path, expected reading)."""
    if not FOLDER.is_dir():
        return _ABSENT
    entries = json.loads((FOLDER / "index.json").read_text())
    chosen = [
        each
        for each in entries
        if each["file"].startswith(prefix) and each["file"].endswith(suffix)
    ]
    assert chosen
    return [pytest.param(FOLDER / each["file"], each["expect"], id=each["file"]) for each in chosen]


def logs(kind):
    """Cases of (text, expected reading): the published logs of a kind, and the short composed ones."""
    if not FOLDER.is_dir():
        return _ABSENT
    composed = [
        each for each in json.loads((FOLDER / "composed.json").read_text()) if each["kind"] == kind
    ]
    return [
        *(pytest.param(each["text"], each["expect"], id=each["name"]) for each in composed),
        *(
            pytest.param(case.values[0].read_text(errors="replace"), case.values[1], id=case.id)
            for case in published(f"{kind}/")
        ),
    ]


def field(kind):
    """Cases of (text, the answers accepted for each key), from other frameworks and newer hardware."""
    if not FOLDER.is_dir():
        return _ABSENT
    cases = []
    for case in json.loads((FOLDER / "field/cases.json").read_text()):
        if case["kind"] != kind:
            continue
        accepted = {}
        for key, answer in case["expect"].items():
            accepted[key] = [answer, *case.get("also_right", {}).get(key, [])]
        cases.append(pytest.param(case["text"], accepted, id=case["name"]))
    assert cases
    return cases
