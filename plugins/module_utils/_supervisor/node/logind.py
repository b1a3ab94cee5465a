"""What systemd-logind would do to a user's processes and shared memory when the last SSH session ends."""

from __future__ import annotations

import os
import pwd
import re
from contextlib import suppress
from pathlib import Path

_FOLDERS = (
    "usr/lib",
    "usr/local/lib",
    "run",
    "etc",
)  # a later one's file hides an earlier one's of that name
_LAST_SYSTEM_UID = 999


def threats(root: Path = Path("/"), uid: int | None = None) -> list[str]:
    """The names of the settings that apply to this user."""
    uid = os.geteuid() if uid is None else uid
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        user = str(uid)
    settings = _settings(root)
    found = []
    if _kills(settings, os.environ.get("SUDO_USER", user)):  # the session is that of who logged in
        found.append("KillUserProcesses")
    by_default = "yes" if (root / "run/systemd/system").exists() else "no"
    exempt = uid <= _LAST_SYSTEM_UID or (root / "var/lib/systemd/linger" / user).exists()
    if _is_on(settings.get("RemoveIPC", by_default)) and not exempt:
        found.append("RemoveIPC")
    return found


def _kills(settings: dict[str, str], user: str) -> bool:
    if user in settings.get("KillExcludeUsers", "root").split():
        return False
    if only := settings.get("KillOnlyUsers", "").split():
        return user in only
    return _is_on(settings.get("KillUserProcesses", "no"))


def _settings(root: Path) -> dict[str, str]:
    places = [root / folder / "systemd" for folder in _FOLDERS]
    main = [place / "logind.conf" for place in places if (place / "logind.conf").exists()][-1:]
    drop_ins = {path.name: path for place in places for path in place.glob("logind.conf.d/*.conf")}
    settings: dict[str, str] = {}
    for path in [*main, *(drop_ins[name] for name in sorted(drop_ins))]:
        with suppress(OSError):
            for name, value in re.findall(
                r"(?m)^[ \t]*(\w+)[ \t]*=(.*)$", path.read_text(errors="replace")
            ):
                adds = name.endswith("Users") and value.strip()
                settings[name] = f"{settings.get(name, '')} {value}" if adds else value
    return settings


def _is_on(value: str) -> bool:
    return value.strip().lower() in ("1", "yes", "y", "true", "t", "on")
