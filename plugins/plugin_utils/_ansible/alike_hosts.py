"""Tells which hosts must give a variable the same value, without evaluating it on each.

Ansible compiles a template anew for each host, and most hosts have theirs from the same group_vars.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from ansible.parsing.vault import EncryptedString

from ...module_utils._common.foreign import AnsibleData

_WORD = re.compile(r"\w+")
_ENVIRONMENT_LOOKUP = re.compile(r"""\blookup\(\s*['"](ansible\.builtin\.)?env['"]""")
# With these, a template can read a variable that it does not name.
_INDIRECT = frozenset(("extends", "import", "include", "lookup", "q", "query", "vars"))
# With these, the same inputs give another value each time.
_UNREPEATABLE = frozenset(("now", "random", "random_mac", "shuffle"))
_SAME_ON_ALL = ("groups", "hostvars")  # and too large to search


class AlikeHosts:
    """Two hosts are alike if `names`, and all that their templates name, are the very same objects.

    In doubt, hosts are not alike.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        # The values are kept, so that no other object gets the id of one.
        self._seen: dict[frozenset[tuple[str, int]], AnsibleData] = {}

    def is_first_of_its_kind(self, written: AnsibleData) -> bool:
        """`written` has a host's variables, with no template evaluated."""
        inputs = _inputs(self._names, written)
        if inputs is None:
            return True
        key = frozenset((name, id(value)) for name, value in inputs.items())
        if key in self._seen:
            return False
        self._seen[key] = inputs
        return True


def _inputs(names: list[str], written: AnsibleData) -> AnsibleData | None:
    """Those of the variables that the values of `names` may depend on. None if any could be."""
    inputs = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in _INDIRECT or name in _UNREPEATABLE:
            return None
        if name in written and name not in inputs:
            inputs[name] = written[name]
            if name not in _SAME_ON_ALL:
                waiting.extend(_words_in_templates(written[name]))
    return inputs


def _words_in_templates(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [*value.keys(), *value.values()]
    if isinstance(value, (list, tuple, set)):
        for item in value:
            yield from _words_in_templates(item)
    elif isinstance(value, str) and ("{" in value or value.startswith("#jinja2:")):
        yield from _WORD.findall(_ENVIRONMENT_LOOKUP.sub("", value))
    elif isinstance(value, EncryptedString):
        yield from _INDIRECT  # it could hold any template
