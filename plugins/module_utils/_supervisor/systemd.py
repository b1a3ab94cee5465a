"""The unit that brings a run's supervisor back after the orchestrator reboots.

It is only written and linked. systemd reads it at the next boot, and `daemon-reload` can take GPUs from containers.
"""

from __future__ import annotations

import os
from pathlib import Path

from .._common import state
from .journal import RunFolder

_HEADER = "# Written by gpufleet.ops, and removed when the run ends.\n"


class Unit:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        system = os.geteuid() == 0
        units = Path("/etc/systemd/system") if system else Path.home() / ".config/systemd/user"
        self._target = "multi-user.target" if system else "default.target"
        self.path = units / f"gpufleet-run-{folder.name}.service"
        self._link = units / f"{self._target}.wants" / self.path.name

    def text(self) -> str:
        home = _quoted(f"XDG_STATE_HOME={state.state_home().parent}")
        return (
            f"{_HEADER}[Unit]\n"
            f"Description=Supervisor of the training run {self._folder.name}\n"
            "Wants=network-online.target\nAfter=network-online.target remote-fs.target\n\n"
            "[Service]\n"
            f"Environment={home} {_quoted(f'HOME={Path.home()}')}\n"
            f"ExecStart={' '.join(_quoted(word).replace('$', '$$') for word in self._folder.command())}\n"
            f"StandardError=append:{str(self._folder.log).replace('%', '%%')}\n"
            "Restart=on-failure\nRestartSec=5\nRestartPreventExitStatus=2 3\n"
            "KillMode=process\n\n"  # ranks on this very host are to outlive their supervisor
            f"[Install]\nWantedBy={self._target}\n"
        )

    def install(self) -> None:
        self._link.parent.mkdir(parents=True, exist_ok=True)
        state.write_atomically(self.path, self.text().encode(), 0o644)
        if not self._link.is_symlink():
            self._link.symlink_to(self.path)

    def remove(self) -> None:
        if self.path.exists() and self.path.read_text().startswith(_HEADER):
            self._link.unlink(missing_ok=True)
            self.path.unlink()


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
