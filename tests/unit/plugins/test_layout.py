"""Imports point one way, and each file is on the side where it runs."""

import ast
import base64
import re
import subprocess
import sys
import zipfile
from functools import cache

import pytest

from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.bundle import (
    bundle,
    imported_by,
    relative_imports,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.settings import (
    _ENTRY_POINTS,
)
from tests.lab.paths import CHECKOUT

COLLECTION = "ansible_collections.gpufleet.ops.plugins."
PLUGINS = CHECKOUT / "plugins"
BUNDLES = [_ENTRY_POINTS, ("_dataset.worker",), ("_nccl.probe.main",), ("_burn.main",)]
USES_THE_JOBS_PYTORCH = ("_nccl.probe.rank", "_burn.work")

# A domain may import only those in the layers before its own.
LAYERS = [
    ["_common"],
    ["_kube", "_training_log"],
    ["_gpu"],
    ["_scheduling", "_history"],
    ["_dataset", "_capacity"],
    ["_nccl"],
    ["_rdma", "_supervisor"],
    ["_burn", "_maintenance"],
    ["_repair"],
    ["_sweep"],
    ["_teardown", "_report", "_init"],
    ["_ansible"],
]
LAYER_OF = {domain: number for number, layer in enumerate(LAYERS) for domain in layer}
# The Fleet protocol hands out the cluster, and the module _call can import nothing.
EXCEPTIONS = {
    ("plugin_utils._common.fleet", "_kube"),
    ("plugin_utils._ansible.call_action", "_call"),
}


def name_of(path):
    return ".".join(path.relative_to(PLUGINS).with_suffix("").parts)


FILES = {name_of(path): path for path in PLUGINS.rglob("*.py")}


@cache
def imports_in(path):
    """Our own modules by their name below plugins, and all others by their full name."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = node.module or ""
            if node.level and path.is_relative_to(PLUGINS):
                package = name_of(path).split(".")[: -node.level]
                source = ".".join([*package, source]).strip(".")
            source = source.removeprefix(COLLECTION)
            for alias in node.names:
                submodule = f"{source}.{alias.name}"
                names.add(submodule if submodule in FILES else source)
    return names


def imports_from(*folders):
    for name, path in FILES.items():
        if name.startswith(folders):
            yield from ((name, imported) for imported in sorted(imports_in(path)))


def test_a_domain_imports_only_the_domains_below_it():
    wrong = []
    for name, imported in imports_from("module_utils", "plugin_utils"):
        if imported not in FILES:
            continue
        own, other = name.split(".")[1], imported.split(".")[1]
        is_below = other in LAYER_OF and LAYER_OF[other] < LAYER_OF[own]
        if not (other == own or is_below or (name, other) in EXCEPTIONS):
            wrong.append((name, imported))
    assert wrong == []


def test_what_runs_on_a_node_imports_nothing_of_the_controllers():
    ours = [pair for pair in imports_from("module_utils", "modules") if pair[1] in FILES]
    assert len(ours) > 100
    assert [pair for pair in ours if not pair[1].startswith("module_utils")] == []


def test_a_bundle_finds_every_relative_import():
    for name, path in FILES.items():
        if name.startswith("module_utils"):
            found = {name_of(source.resolve()) for source in relative_imports(path)}
            assert found == imports_in(path) & FILES.keys(), name


def test_no_domain_knows_ansible():
    importers = set()
    for name, imported in imports_from("module_utils", "plugin_utils"):
        if imported.partition(".")[0] == "ansible" and not name.startswith("plugin_utils._ansible"):
            importers.add((name, imported))
    assert importers == {("module_utils._common.module", "ansible.module_utils.basic")}


def test_the_product_imports_no_test_and_trainkit_no_collection():
    assert [pair for pair in imports_from("") if pair[1].startswith("tests")] == []
    for path in CHECKOUT.glob("trainkit/src/**/*.py"):
        assert not [name for name in imports_in(path) if name.startswith(("ansible", "tests"))]
        assert COLLECTION not in path.read_text()


def test_every_file_in_module_utils_is_used_by_a_module_or_a_bundle():
    roots = {
        name.removeprefix("module_utils.") for _, name in imports_from("modules") if name in FILES
    }
    used = imported_by(*roots.union(["_common.calls"], *BUNDLES))
    everything = {name for name in FILES if name.startswith("module_utils")}
    assert everything - {name_of(path.resolve()) for path in used} == set()


@pytest.mark.parametrize("entry_points", BUNDLES, ids=lambda names: names[0])
def test_a_bundle_needs_only_the_standard_library(entry_points, tmp_path):
    path = tmp_path / "program.pyz"
    path.write_bytes(base64.b64decode(bundle(*entry_points)))
    with zipfile.ZipFile(path) as archive:
        files = [name for name in archive.namelist() if not name.endswith("__.py")]
    modules = [name.removesuffix(".py").replace("/", ".") for name in files]
    modules = [name for name in modules if not name.endswith(USES_THE_JOBS_PYTORCH)]
    script = f"import sys; sys.path.insert(0, {str(path)!r}); import {', '.join(modules)}"
    subprocess.run([sys.executable, "-I", "-S", "-c", script], check=True)


@pytest.mark.parametrize("main", ["_nccl.probe.main", "_burn.main"])
def test_a_pods_bundle_fits_in_an_environment_variable(main):
    assert len(bundle(main)) < 127 * 1024  # Linux allows 128 KiB, with the name


def test_untyped_dictionaries_are_declared_only_for_other_peoples_data():
    sources = [*FILES.values(), *CHECKOUT.glob("trainkit/src/**/*.py")]
    untyped = [
        path for path in sources if re.search(r"(dict|Mapping)\[str, Any\]", path.read_text())
    ]
    assert untyped == [PLUGINS / "module_utils/_common/foreign.py"]
