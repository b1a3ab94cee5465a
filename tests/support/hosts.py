"""Facts of made-up hosts, by way of the lab's nvidia-smi and the product's own parsers."""

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_output import describe
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_xml import xml_tree
from tests.lab.nvidia_smi import render_list, render_xml


def parse_query(xml, listing=""):
    return describe(xml_tree(xml), listing)


def facts_of(host):
    return {**parse_query(render_xml(host), render_list(host)), "nics": []}


def write_tree(root, files):
    """`files` has text or bytes for each relative path. Returns `root`."""
    for name, content in files.items():
        if isinstance(content, str):
            content = content.encode()
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return root
