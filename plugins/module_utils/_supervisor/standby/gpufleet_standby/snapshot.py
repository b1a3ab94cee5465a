"""Tells whether the files that a standby has read are still the same."""

from __future__ import annotations

import os
import site
import sys
import sysconfig


class Snapshot:
    def __init__(self) -> None:
        self._versions: dict[str, tuple[int, ...] | None] = {}

    def add(self, path: str) -> None:
        """Best called before the file is read."""
        if path not in self._versions:
            self._versions[path] = _version_of(path)

    def add_libraries(self) -> None:
        """A folder of packages changes whenever pip or conda does anything there."""
        for path in (sys.executable, *library_folders()):
            self.add(path)

    def add_modules(self) -> None:
        for module in list(sys.modules.values()):
            # Not getattr, which would make a lazy module load.
            path = _attributes_of(module).get("__file__")
            if isinstance(path, str) and os.path.isabs(path):
                self.add(path)

    def has_changed(self) -> bool:
        for path, version in self._versions.items():
            if _version_of(path) != version:
                return True
        return _maps_a_replaced_library()


def package_folders() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages()]


def library_folders() -> list[str]:
    """Those of installed packages, and of the standard library."""
    standard = os.path.dirname(os.__file__)
    return [*package_folders(), standard, sysconfig.get_config_var("DESTSHARED") or standard]


def _attributes_of(module: object) -> dict[str, object]:
    try:
        return dict(object.__getattribute__(module, "__dict__"))
    except AttributeError:
        return {}


def _version_of(path: str) -> tuple[int, ...] | None:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _maps_a_replaced_library() -> bool:
    with open("/proc/self/maps", "rb") as maps:
        return any(b".so" in line and line.endswith(b" (deleted)\n") for line in maps)
