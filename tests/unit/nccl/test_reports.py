import gzip
from xml.etree import ElementTree

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl import report
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.conclusions import Conclusion
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.junit import junit_xml
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.log_files import judge_files
from tests.support.options import options_of, refusal
from tests.support.probes import probe_log


def conclusions():
    return {
        "good": Conclusion("pass"),
        "bad": Conclusion("fail", [Finding("x", "<b> \x1b[31m&", "Mend.")]),
        "busy": Conclusion("skipped", [Finding("y", "Busy.", "Wait.", "info")]),
    }


def test_junit_is_well_formed_whatever_the_logs_held():
    results = {host: report.host_result(each) for host, each in conclusions().items()}
    xml = junit_xml(results, "now")
    (suite,) = ElementTree.fromstring(xml)
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == [
        "3",
        "1",
        "0",
        "1",
    ]
    assert suite.find("*/failure").text == "<b> [31m& Fix: Mend."


@pytest.mark.parametrize(("least", "verdict"), [(50, "pass"), (51, "inconclusive")])
def test_coverage(least, verdict):
    hosts = {host: each for host, each in conclusions().items() if host != "bad"}
    assert report.apply_coverage(hosts, least) == 50
    assert (report.overall(hosts), hosts["good"].verdict, hosts["busy"].verdict) == (
        verdict,
        verdict,
        "skipped",
    )


def test_all_skipped_is_no_pass():
    assert report.overall({"busy": conclusions()["busy"]}) == "inconclusive"


def test_log_files_are_judged_as_one_job(tmp_path):
    def verdict(*paths, **options):
        return judge_files(
            options_of("nccl_check", logs=[str(tmp_path / path) for path in paths], **options)
        ).verdict

    (tmp_path / "a.log").write_text(probe_log("IB/0/GDRDMA"))
    (tmp_path / "b.log.gz").write_bytes(gzip.compress(probe_log("Socket/0").encode()))
    (tmp_path / "empty").touch()
    assert [verdict("*.log"), verdict("."), verdict("empty", require="any")] == [
        "pass",
        "fail",
        "inconclusive",
    ]
    assert refusal(verdict, "absent*").code == "log_unreadable"


@pytest.mark.parametrize(("finished", "verdict"), [(True, "pass"), (False, "fail")])
def test_the_probes_logs_of_two_nodes_are_one_job(finished, verdict, tmp_path):
    (tmp_path / "a.log").write_text(probe_log("IB/0/GDRDMA"))
    (tmp_path / "b.log").write_text(probe_log("IB/0/GDRDMA", finished=finished))
    assert judge_files(options_of("nccl_check", logs=[str(tmp_path)])).verdict == verdict


@pytest.mark.parametrize("event", ["7", "{}", '{"event": "row"}', '{"event": "new"}', '{"eve'])
def test_a_damaged_event_is_passed_over(event, tmp_path):
    (tmp_path / "a.log").write_text(f"GPUFLEET-PROBE {event}\n{probe_log('IB/0/GDRDMA')}")
    assert judge_files(options_of("nccl_check", logs=[str(tmp_path)])).verdict == "pass"
