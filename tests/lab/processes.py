"""Starting processes, waiting for them to serve, and finding them again."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.lab.errors import LabError
from tests.lab.paths import write

# Only a failure waits this long. A slow machine that runs two labs has needed over two minutes.
PATIENCE_SECONDS = 400


def run(*command: str | Path, stdin: str = "", cwd: Path | None = None) -> str:
    result = subprocess.run(
        command, input=stdin, cwd=cwd, capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise LabError(f"`{' '.join(map(str, command))}` failed: {result.stderr.strip()}")
    return result.stdout


def in_parallel(*actions: Callable[[], object]) -> None:
    """The first failure is raised at once, without waiting for the other actions."""
    pool = ThreadPoolExecutor(len(actions))
    for future in as_completed(pool.submit(action) for action in actions):
        future.result()
    pool.shutdown()


def wait_until(condition: Callable[[], object], failure: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        asked = time.monotonic()
        if condition():
            return
        if time.monotonic() > deadline:
            raise LabError(f"after {PATIENCE_SECONDS} s, {failure}")
        # A costly look must leave most of the CPU to what it waits for.
        took = time.monotonic() - asked
        time.sleep(min(max(3 * took, 0.1), 1))


def accepts_connections(address: str | tuple[str, int]) -> bool:
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as probe:
        probe.settimeout(1)
        return probe.connect_ex(address) == 0


@dataclass(frozen=True)
class PidFile:
    """Names a process by its id and start time, so that a reused id is not mistaken for it."""

    path: Path

    def record(self, pid: int) -> None:
        write(self.path, f"{pid} {_start_time(pid)}")

    def kill(self) -> None:
        if pid := self.living():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def living(self) -> int | None:
        try:
            pid, started = self.path.read_text().split()
        except FileNotFoundError:
            return None
        return int(pid) if _start_time(int(pid)) == started else None


def _start_time(pid: int) -> str | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == "Z" else fields[19]


class Daemon:
    """A server that outlives its starter and shares no terminal or pipe with it."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        shown_log: Path,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._name = Path(command[0]).name
        self._shown_log = shown_log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env={**os.environ, **(variables or {})},
                start_new_session=True,
            )

    def wait_until(self, condition: Callable[[], object], failure: str = "does not answer") -> None:
        def is_met() -> object:
            if (code := self.process.poll()) is not None:
                raise LabError(f"{self._name} ended with code {code}; see {self._shown_log}")
            return condition()

        wait_until(is_met, f"{self._name} {failure}; see {self._shown_log}")
