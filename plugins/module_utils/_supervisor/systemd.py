"""The unit that brings a run's supervisor back after the orchestrator reboots.

It is only written and linked, and systemd reads it at the next boot. A `daemon-reload` could take
GPUs away from containers.
"""

from __future__ import annotations

import os
from pathlib import Path

from .._common import state
from .run_folder import RunFolder

_HEADER = "# Written by gpufleet.ops, and removed when the run ends.\n"

# 2 and 3 are the exit codes of a run that ended badly. With KillMode=process, ranks on this very
# host outlive their supervisor.
_TEMPLATE = """\
[Unit]
Description=Supervisor of the training run {name}
Wants=network-online.target
After=network-online.target remote-fs.target

[Service]
Environment={state_home} {home}
ExecStart={command}
StandardError=append:{log}
Restart=on-failure
RestartSec=5
RestartPreventExitStatus=2 3
KillMode=process

[Install]
WantedBy={target}
"""


class Unit:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        if os.geteuid() == 0:
            units = Path("/etc/systemd/system")
            self._target = "multi-user.target"
        else:
            units = Path.home() / ".config/systemd/user"
            self._target = "default.target"
        self.path = units / f"gpufleet-run-{folder.name}.service"
        self._link = units / f"{self._target}.wants" / self.path.name

    def text(self) -> str:
        command = " ".join(map(_quoted, self._folder.command()))
        return _HEADER + _TEMPLATE.format(
            name=self._folder.name,
            state_home=_quoted(f"XDG_STATE_HOME={state.state_home().parent}"),
            home=_quoted(f"HOME={Path.home()}"),
            command=command.replace("$", "$$"),
            log=str(self._folder.log).replace("%", "%%"),
            target=self._target,
        )

    def install(self) -> None:
        self._link.parent.mkdir(parents=True, exist_ok=True)
        state.write_atomically(self.path, self.text().encode(), 0o644)
        if not self._link.is_symlink():
            self._link.symlink_to(self.path)

    def remove(self) -> None:
        """A unit of this name that somebody else wrote is left alone."""
        if self.path.exists() and self.path.read_text().startswith(_HEADER):
            self._link.unlink(missing_ok=True)
            self.path.unlink()


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'
