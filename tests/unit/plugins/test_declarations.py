import re

import pytest

from ansible_collections.gpufleet.ops.plugins.plugin_utils._declarations import faults_in, likely_misspelt
from tests.support.options import options_of


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        (
            "gpufleet_queues",
            [{"name": "a"}, {"name": "b", "wieght": 2}],
            "Entry 2 of gpufleet_queues.*no option wieght.*mean weight",
        ),
        ("gpufleet_queues", [{"nmae": "a"}], "no option nmae"),
        ("gpufleet_datasets", [{"dest": "/a", "s3": {"secret": "s3cr3t"}}], "no option secret.*mean secret_key"),
        ("gpufleet_datasets", [{"dest": "/a"}, {"dest": "/a/"}], "declares /a twice"),
        ("gpufleet_runs", '[{"name": "a", "wait": true}]', "is text, and must be a list"),
        ("gpufleet_runs", ["cifar10"], "is no mapping"),
        ("gpufleet_runs", [{"name": "a", "max_restarts": "many"}], "max_restarts"),
        ("gpufleet_runtimes", [{"name": "a", "framework": "Torch"}], "torch, tensorflow"),
        ("gpufleet_pod", {"tolerance": []}, "mean tolerations"),
        ("gpufleet_queues", [{"name": str(n)} for n in range(1001)], "may have 1,000"),
    ],
)
def test_a_mistake_is_named(variable, value, words):
    (finding,) = faults_in(variable, value)
    assert re.search(words, str(finding))
    assert "s3cr3t" not in str(finding)


def test_options_as_people_write_them():
    loose = {"hosts": "a,b", "command": "train.py,--fast", "max_restarts": "8", "wait": "yes", "env": "A=1 B=2"}
    strict = {"hosts": ["a", "b"], "command": ["train.py", "--fast"], "max_restarts": 8, "wait": True}
    assert options_of("supervised_run", name=7, **loose) == options_of(
        "supervised_run", name="7", env={"A": "1", "B": "2"}, **strict
    )


def test_a_variable_that_is_nearly_ours():
    findings = likely_misspelt(["gpufleet_queue", "gpu_racks", "gpufleet_queues", "gpu_node_checked", "gpus"])
    assert [finding.fix for finding in findings] == ["Did you mean gpu_rack?", "Did you mean gpufleet_queues?"]
