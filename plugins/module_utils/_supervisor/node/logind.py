"""What systemd-logind would do to a user's processes and shared memory at the last logout."""

from __future__ import annotations

import os
import pwd
import re
from contextlib import suppress
from pathlib import Path

# A file in a later folder hides one of the same name in an earlier folder.
_FOLDERS = ("usr/lib", "usr/local/lib", "run", "etc")
_LAST_SYSTEM_UID = 999
_SETTING = re.compile(r"(?m)^[ \t]*(\w+)[ \t]*=(.*)$")


def threats(root: Path = Path("/"), uid: int | None = None) -> list[str]:
    """The names of the settings that apply to this user."""
    if uid is None:
        uid = os.geteuid()
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        user = str(uid)
    settings = _settings(root)
    found = []
    logged_in = os.environ.get("SUDO_USER", user)  # whose session it is
    if _kills(settings, logged_in):
        found.append("KillUserProcesses")
    is_exempt = uid <= _LAST_SYSTEM_UID or (root / "var/lib/systemd/linger" / user).exists()
    if _removes_ipc(settings, root) and not is_exempt:
        found.append("RemoveIPC")
    return found


def _kills(settings: dict[str, str], user: str) -> bool:
    if user in settings.get("KillExcludeUsers", "root").split():
        return False
    only_these = settings.get("KillOnlyUsers", "").split()
    if only_these:
        return user in only_these
    return _is_on(settings.get("KillUserProcesses", "no"))


def _removes_ipc(settings: dict[str, str], root: Path) -> bool:
    if "RemoveIPC" in settings:
        return _is_on(settings["RemoveIPC"])
    return (root / "run/systemd/system").exists()  # it is the default wherever systemd runs


def _settings(root: Path) -> dict[str, str]:
    settings: dict[str, str] = {}
    for path in _files_in_order(root):
        with suppress(OSError):
            for name, value in _SETTING.findall(path.read_text(errors="replace")):
                # A list of users grows with each line, until an empty one resets it.
                if name.endswith("Users") and value.strip():
                    settings[name] = f"{settings.get(name, '')} {value}"
                else:
                    settings[name] = value
    return settings


def _files_in_order(root: Path) -> list[Path]:
    """The main file, and then the drop-ins by their names."""
    files = []
    drop_ins = {}
    for folder in _FOLDERS:
        place = root / folder / "systemd"
        if (place / "logind.conf").exists():
            files = [place / "logind.conf"]
        for path in place.glob("logind.conf.d/*.conf"):
            drop_ins[path.name] = path
    for name in sorted(drop_ins):
        files.append(drop_ins[name])
    return files


def _is_on(value: str) -> bool:
    return value.strip().lower() in ("1", "yes", "y", "true", "t", "on")
