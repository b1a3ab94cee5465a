"""The registry of finding codes. That no other code is ever made is mypy's to prove."""

import re
from typing import get_args

import pytest

from tests.lab.paths import CHECKOUT
from tests.manual.codes import domains, entries_of


@pytest.mark.parametrize("domain", domains(), ids=lambda domain: domain.__name__.rpartition(".")[2])
def test_each_code_has_a_meaning_and_a_fix(domain):
    entries = entries_of(domain)
    assert tuple(entry.code for entry in entries) == get_args(domain.Code)
    for entry in entries:
        assert len(entry.meaning.split()) > 2, entry
        assert len(entry.fix.split()) > 1, entry
        assert not re.search("…|None yet|TODO", entry.meaning + entry.fix), entry


def test_each_code_is_registered_once_and_is_in_use():
    codes = [code for domain in domains() for code in get_args(domain.Code)]
    assert sorted(codes) == sorted(set(codes))
    paths = [path for path in CHECKOUT.glob("plugins/**/*.py") if path.parent.name != "codes"]
    quoted = {word for path in paths for word in re.findall(r'"(\w+)(?=")', path.read_text())}
    assert set(codes) - quoted == set()
