"""The documentation is the argument spec of the modules that run on the controller, and must match that of the rest."""

import importlib
from unittest import mock

import pytest

from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.options import documented_spec
from tests.lab.paths import CHECKOUT

WITH_CODE = [
    path.stem
    for path in (CHECKOUT / "plugins/modules").glob("*.py")
    if "def main" in path.read_text()
]


def comparable(spec):
    return {
        name: {
            key: comparable(value) if key == "options" else value
            for key, value in option.items()
            if key in ("type", "elements", "required", "default", "choices", "options")
        }
        for name, option in spec.items()
    }


@pytest.mark.parametrize("name", sorted(WITH_CODE))
def test_a_module_takes_what_it_documents(name):
    module = importlib.import_module(f"ansible_collections.gpufleet.ops.plugins.modules.{name}")
    with (
        mock.patch.object(module, "AnsibleModule", side_effect=SystemExit) as made,
        pytest.raises(SystemExit),
    ):
        module.main()
    spec = made.call_args.kwargs.get("argument_spec") or made.call_args.args[0]
    assert comparable(spec) == documented_spec(name)
    assert made.call_args.kwargs["supports_check_mode"]
