"""Runs one nvidia-smi at a time on a host, whatever the number of runs and agents.

One that is stuck in the driver cannot be killed, and each new one would be stuck beside it.
"""

from __future__ import annotations

import errno
import hashlib
import socket
import time

from ...._gpu.smi import Answer, Smi, no_answer

_POLL = 0.2  # seconds


class ExclusiveSmi(Smi):
    """The lock is the name of an abstract socket, on which nobody listens.

    nvidia-smi inherits it, so it is held for as long as that process exists, and needs no disk.
    """

    def ask(self, *arguments: str, pass_fds: tuple[int, ...] = ()) -> Answer:
        # `timeout` ends it even if this agent dies first.
        limit = f"{self.timeout + 1:.0f}"
        limited = Smi(("timeout", "-s", "KILL", limit, *self.command), self.timeout)
        with socket.socket(socket.AF_UNIX) as lock:
            self._take(lock)
            return limited.ask(*arguments, pass_fds=(*pass_fds, lock.fileno()))

    def _take(self, lock: socket.socket) -> None:
        program = hashlib.sha256(repr(self.command).encode()).hexdigest()[:16]
        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline:
            try:
                lock.bind(f"\0gpufleet-nvidia-smi-{program}")
                return
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            time.sleep(_POLL)
        raise no_answer(self.timeout)
