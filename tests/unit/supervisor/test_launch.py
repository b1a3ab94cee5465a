import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import preflight
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.settings import problem_with
from tests.support.options import options_of


def run(**options):
    return options_of(
        "supervised_run", **{"name": "run", "hosts": ["a"], "command": ["train.py"], **options}
    )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"hosts": ["a", "a"]}, "twice"),
        ({"command": []}, "command"),
        ({"nproc_per_node": 0}, "nproc_per_node"),
        ({"stall_timeout": -1}, "stall_timeout"),
        ({"nan_pattern": "("}, "nan_pattern"),
        ({"webhook": "file:///s3cr3t"}, "webhook"),
        ({"env": {"KEY=s3cr3t": None}}, "'KEY'"),
    ],
)
def test_bad_options_are_named(options, named):
    assert problem_with(run()) is None
    assert named in problem_with(run(**options))
    assert "s3cr3t" not in problem_with(run(**options))


def test_a_spare_must_have_what_the_run_reads_and_not_what_it_writes():
    command = [
        "train.py",
        "--data",
        "/data/my set",
        "--output-dir",
        "/a",
        "--save=/b",
        "/runs/7",
        "--cfg=/etc/c.yml",
    ]
    settings = run(
        command=command, env={"VOCAB": "/v", "LD_LIBRARY_PATH": "/lib"}, done_file="/runs/7/DONE"
    )
    assert preflight.possible_inputs(settings) == [
        "train.py",
        "/data/my set",
        "/data/my",
        "/etc/c.yml",
        "/v",
    ]


@pytest.mark.parametrize(
    ("value", "waits", "warned"), [("true", False, 1), ("true", True, 0), ("false", False, 0)]
)
def test_a_ci_job_must_wait(value, waits, warned):
    findings = preflight.on_orchestrator(waits=waits, environment={"CI": value})
    assert [finding.code for finding in findings].count("controller_short_lived") == warned
