"""The manual's commands, and the example for ansible-runner."""

from tests.lab.paths import NEWEST_CORE
from tests.support.jobs import upload_to
from tests.support.lab import needs_root

pytestmark = needs_root


def test_the_manuals_commands_work_as_written(manual):
    assert len(manual) > 10
    broken = {}
    for command, ran in manual.items():
        if ran.status != 0 or not ran.records:
            broken[command] = ran.output
    assert not broken, "\n".join(f"$ {command}\n{output}" for command, output in broken.items())


def test_ansible_runner_on_the_newest_core_leaves_reports_and_no_secret(lab, runner):
    assert f"executable location = {NEWEST_CORE}/bin/" in runner.good.stdout
    assert f"{runner.run_name} is done" in runner.good.stdout
    assert runner.report["nccl"]["overall"] == "pass"
    assert runner.missing_artifacts == []
    assert runner.bad.returncode == 2
    secret = upload_to(lab, "")["secret_key"].encode()
    files = [path for path in runner.stored if path.is_file()]
    assert [path for path in files if secret in path.read_bytes()] == []
    assert runner.left_in_the_folder == []
