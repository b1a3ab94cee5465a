"""Drives a lab from outside, as a user would."""

import json
import os
import re
import subprocess
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.preflight import CI_VARIABLES
from tests.lab.paths import CHECKOUT

LAB = str(CHECKOUT / "bin/lab")
# Not one that torchrun logs, after `file.py:LINE] `.
# Now and then it does as a job ends well, and -vvv shows that.
_TRACEBACK = re.compile(r"(?<!\d\] )Traceback \(most recent")

needs_root = pytest.mark.skipif(
    os.geteuid() != 0, reason="without root the lab has no kubelets, mounts or other users"
)


@dataclass
class Ran:
    """One Ansible command."""

    status: int
    output: str
    records: list

    def task(self, name=""):
        """The last result of each host in the tasks whose name holds `name`."""
        return {each["host"]: each["result"] for each in self.records if name in each["task"]}

    @property
    def result(self):
        """The only host's last result."""
        (result,) = self.task().values()
        return result

    def outcomes(self, name=""):
        return {host: result["outcome"] for host, result in self.task(name).items()}

    def changed(self):
        changes = []
        for record in self.records:
            if record["result"]["outcome"] == "changed":
                changes.append((record["host"], record["task"]))
        return changes

    def succeeded(self):
        assert self.status == 0, self.output
        return self


def codes(result):
    """Of its findings, or of those of each item if the task had a loop."""
    found = []
    for item in result.get("results", [result]):
        found += [finding["code"] for finding in item.get("findings", [])]
    return found


class Lab:
    def __init__(self, state, operators=""):
        self.state = state
        self.ansible_prefix = ()  # the words before each Ansible command
        # In CI the collection gives other advice, and the tests are to see the same everywhere.
        inherited = {name: value for name, value in os.environ.items() if name not in CI_VARIABLES}
        self.variables = inherited | {"LAB_DIR": str(state), "LAB_OPERATORS": operators}

    def run(self, *arguments, stdin="", env=None, cwd=CHECKOUT):
        variables = self.variables | (env or {})
        return subprocess.run(
            [LAB, *map(str, arguments)],
            env=variables,
            cwd=cwd,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=1500,  # the demo takes 7 minutes on a slow machine that does nothing else
        )

    def __call__(self, *arguments, stdin=""):
        result = self.run(*arguments, stdin=stdin)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start(self, *arguments):
        return subprocess.Popen(
            [LAB, *map(str, arguments)], env=self.variables, stdout=subprocess.PIPE, text=True
        )

    def shell(self, script, stdin=""):
        return self("exec", "--", "sh", "-ec", script, stdin=stdin)

    def on(self, node, script, stdin=""):
        return self("ssh", node, script, stdin=stdin)

    def kubectl(self, *arguments, stdin=""):
        return self("exec", "--", "kubectl", *arguments, stdin=stdin)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def apply(self, *objects):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--server-side", "--filename=-", stdin=json.dumps(listed))

    def labels(self, node):
        return self.get("node", node)["metadata"]["labels"]

    def writes(self):
        """The write requests that the API server has had, dry runs aside."""
        requests = []
        for line in (self.state / "audit.log").read_text().splitlines():
            entry = json.loads(line)
            if "dryRun=" not in entry["requestURI"]:
                requests.append((entry["verb"], entry["requestURI"]))
        return requests

    def writes_besides_events(self):
        """A Node gets an Event whenever its health changes, or it fails a check."""
        return [write for write in self.writes() if "/events?" not in write[1]]

    def scratch(self, content="", suffix=""):
        path = self.state / f"scratch-{uuid.uuid4().hex[:8]}{suffix}"
        path.write_text(content)
        return path

    def ansible(self, *command, cwd=CHECKOUT, **variables):
        """Run an Ansible command; `variables` become extra vars."""
        record = self.scratch()
        env = {
            "RECORD_TO": str(record),
            "ANSIBLE_CALLBACK_PLUGINS": str(Path(__file__).with_name("callbacks")),
            "ANSIBLE_LOAD_CALLBACK_PLUGINS": "true",
        }
        extra = ["--extra-vars", json.dumps(variables)] if variables else []
        done = self.run("exec", "--", *self.ansible_prefix, *command, *extra, env=env, cwd=cwd)
        output = done.stdout + done.stderr
        assert not _TRACEBACK.search(output), output
        records = [json.loads(line) for line in record.read_text().splitlines()]
        return Ran(done.returncode, output, records)

    def site(self, *arguments, **variables):
        return self.ansible("ansible-playbook", "site.yml", *arguments, **variables)

    def play(self, hosts, *tasks, flags=(), **variables):
        play = {"hosts": hosts, "gather_facts": False, "tasks": tasks}
        playbook = self.scratch(json.dumps([play]), ".yml")
        return self.ansible("ansible-playbook", playbook, *flags, **variables)

    def module(self, hosts, module, /, *flags, **options):
        arguments = json.dumps(options) if options else ""
        name = f"gpufleet.ops.{module}"
        return self.ansible("ansible", hosts, "-m", name, "-a", arguments, *flags)

    def series(self, hosts, module, *calls, flags=()):
        """Call a module once for each dict of options, in one playbook.

        The option `_check` asks for check mode.
        """
        tasks = []
        for number, call in enumerate(calls):
            options = dict(call)
            check_mode = options.pop("_check", False)
            task = {
                "name": f"call {number}.",
                f"gpufleet.ops.{module}": options,
                "check_mode": check_mode,
                "ignore_errors": True,
            }
            tasks.append(task)
        ran = self.play(hosts, *tasks, flags=flags).succeeded()
        return [ran.task(f"call {number}.")[hosts] for number in range(len(calls))]

    @contextmanager
    def fault(self, node, fault):
        self("fault", node, fault)
        try:
            yield
        finally:
            self("fault", node, "on" if fault == "off" else "heal")

    @contextmanager
    def hardware(self, node, edit):
        """Change what the node's nvidia-smi says."""
        original = self.on(node, "cat /etc/lab/gpus.json")
        description = json.loads(original)
        edit(description)
        self.on(node, "cat > /etc/lab/gpus.json", stdin=json.dumps(description))
        try:
            yield
        finally:
            self.on(node, "cat > /etc/lab/gpus.json", stdin=original)


def running_lab(tmp_path_factory, *shape, operators=""):
    """The body of a fixture."""
    lab = Lab(tmp_path_factory.mktemp("lab"), operators)
    try:
        lab("up", *shape)
        yield lab
    finally:
        lab("down")
