"""A module's documentation, its argument spec and the type of its options all say the same."""

import importlib
import inspect
from typing import Literal, Union, get_args, get_origin, is_typeddict
from unittest import mock

import pytest
import yaml

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FindingDict
from ansible_collections.gpufleet.ops.plugins.module_utils._common.shapes import field_types
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.facts import gather
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.protocol import HealthOptions
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.options import documented_spec
from tests.lab.paths import CHECKOUT

WITH_CODE = [
    path.stem
    for path in (CHECKOUT / "plugins/modules").glob("*.py")
    if "AnsibleModule(" in path.read_text()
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


PUBLIC = sorted(path.stem for path in CHECKOUT.glob("plugins/modules/[a-z]*.py"))
PYTHON_TYPES = {"bool": bool, "dict": dict, "float": float, "int": int, "list": list}


def options_type(name):
    if name == "gpu_health_info":
        return HealthOptions
    if name not in WITH_CODE:
        action = importlib.import_module(f"ansible_collections.gpufleet.ops.plugins.action.{name}")
        return get_args(action.ActionModule.__orig_bases__[0])[0]
    module = importlib.import_module(f"ansible_collections.gpufleet.ops.plugins.modules.{name}")
    function = gather if name == "gpu_facts" else module.run
    return inspect.get_annotations(function, eval_str=True)["options"]


def disagreements(spec, declared, path):
    """Where a type promises mypy something that Ansible's validation does not."""
    fields = field_types(declared)
    yield from (f"{path}.{name} is on one side only" for name in set(spec) ^ set(fields))
    for name in set(spec) & set(fields):
        option, place = spec[name], f"{path}.{name}"
        members = get_args(fields[name]) if get_origin(fields[name]) is Union else [fields[name]]
        if option["type"] == "raw":
            continue
        if not option.get("required") and "default" not in option and type(None) not in members:
            yield f"{place} may be None"
        field = members[0]
        if get_origin(field) is Literal:
            if set(get_args(field)) != set(option.get("choices", [])):
                yield f"{place} has other choices"
            continue
        kind = dict if is_typeddict(field) else get_origin(field) or field
        if kind is not PYTHON_TYPES.get(option["type"], str):
            yield f"{place} is no {option['type']}"
        elif "options" in option:
            yield from disagreements(
                option["options"], get_args(field)[0] if kind is list else field, place
            )


@pytest.mark.parametrize("name", PUBLIC)
def test_the_type_of_a_modules_options_follows_its_documentation(name):
    assert sorted(disagreements(documented_spec(name), options_type(name), name)) == []


@pytest.mark.parametrize("name", PUBLIC)
def test_every_module_describes_its_findings_alike(name):
    """ansible-core 2.19 has no fragments for RETURN, so each module must spell this one out."""
    module = importlib.import_module(f"ansible_collections.gpufleet.ops.plugins.modules.{name}")
    findings = yaml.safe_load(module.RETURN)["findings"]
    assert (findings["type"], findings["elements"]) == ("list", "dict")
    text = str(findings["description"])
    names_every_key = all(f"C({key})" in text for key in FindingDict.__annotations__)
    assert names_every_key or "M(gpufleet.ops." in text
