"""What site.yml costs on 64 nodes, in units of one `ansible -m ping` of the same hosts."""

import json
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass

from tests.benchmarks.measure import Lab, Ratio, fresh_lab
from tests.lab.paths import CHECKOUT

_NODES = 64
_DATASETS = 2  # of inventories/lab
_PING = ("ansible", "gpu_nodes", "-m", "ansible.builtin.ping")
_SITE = ("ansible-playbook", "gpufleet.ops.site", "--skip-tags=validate,train")
_REPORT = "state/home/.local/state/gpufleet/audit/report.json"


@dataclass(frozen=True)
class _Controller:
    lab: Lab
    settings: tuple[str, ...] = ()  # for `env`; without any, it is this checkout

    def timed(self, *command: str) -> tuple[float, str]:
        """The seconds, without those of entering the lab, and the output."""
        script = 'date +%s.%N; exec "$@"'
        output = self.lab("exec", "--", "sh", "-c", script, "-", "env", *self.settings, *command)
        began = float(output.partition("\n")[0])
        return time.time() - began, output

    def ping(self) -> float:
        return self.timed(*_PING)[0]

    def site(self, *, changes: bool) -> float:
        report = self.lab.folder / _REPORT
        report.unlink(missing_ok=True)
        seconds, output = self.timed(*_SITE)
        changed = re.findall(r"(?m)^node\d+ +: .* changed=(\d+) ", output)
        verified = output.count(f"verified on {_NODES} nodes")
        hosts = json.loads(report.read_text())["hosts"]
        is_right = (
            [count != "0" for count in changed] == [changes] * _NODES
            and verified == _DATASETS
            and [host["health"] for host in hosts] == ["healthy"] * _NODES
        )
        if not is_right:
            raise SystemExit(f"bench: site.yml did not end as expected:\n{output[-6000:]}")
        return seconds


def measure() -> Iterator[Ratio]:
    with fresh_lab("--nodes", str(_NODES)) as lab:
        checkout = _Controller(lab)
        checkout.ping()  # opens the SSH connections, which every timed command then finds open
        pings = [checkout.ping()]
        first = checkout.site(changes=True)
        pings.append(checkout.ping())
        unchanged = checkout.site(changes=False)
        pings.append(checkout.ping())
        yield _in_pings("the first site.yml", first, pings, at_most=12)
        yield _in_pings("an unchanged site.yml", unchanged, pings, at_most=4)

        installed = _installed(lab)
        pings = [installed.ping()]
        unchanged = installed.site(changes=False)
        pings.append(installed.ping())
        yield _in_pings("the same, installed and unconfigured,", unchanged, pings, at_most=4)


def _installed(lab: Lab) -> _Controller:
    """With the collection from its tarball, and Ansible's defaults: 5 forks and no pipelining."""
    folder = lab.folder / "installed"
    galaxy = [CHECKOUT / ".venv/bin/ansible-galaxy", "collection"]
    _run(*galaxy, "build", "--output-path", folder)
    (tarball,) = folder.glob("*.tar.gz")
    _run(*galaxy, "install", "--force", "--collections-path", folder, tarball)
    (folder / "ansible.cfg").touch()
    settings = (
        f"--chdir={folder}",
        f"ANSIBLE_CONFIG={folder / 'ansible.cfg'}",
        f"ANSIBLE_COLLECTIONS_PATH={folder}",
    )
    return _Controller(lab, settings)


def _run(*command: object) -> None:
    words = list(map(str, command))
    subprocess.run(words, cwd=CHECKOUT, stdin=subprocess.DEVNULL, capture_output=True, check=True)


def _in_pings(name: str, seconds: float, pings: list[float], *, at_most: float) -> Ratio:
    ping = statistics.median(pings)
    figures = f"{seconds:.1f} s against {ping:.1f} s"
    return Ratio(f"{name} on {_NODES} nodes, in pings", seconds / ping, figures, at_most=at_most)
