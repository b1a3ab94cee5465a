import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.options import validated


def options_of(module, **given):
    """With the module's documented defaults filled in."""
    return validated(module, given)


def refusal(function, *arguments, **keywords):
    with pytest.raises(FleetError) as raised:
        function(*arguments, **keywords)
    return raised.value.finding
