"""Facts of made-up hosts, by way of the lab's nvidia-smi and the product's own parsers."""

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_output import describe, xml_tree
from tests.lab.nvidia_smi import render_list, render_xml


def parse_query(xml, listing=""):
    return describe(xml_tree(xml), listing)


def facts_of(host):
    return {**parse_query(render_xml(host), render_list(host)), "nics": []}


def write_tree(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root
