"""What the benchmarks share. A target is a ratio between two figures of one run, never a time."""

import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.lab.paths import CHECKOUT, STORE

PEERS = STORE / "peers"


@dataclass(frozen=True)
class Ratio:
    name: str
    value: float
    figures: str
    at_least: float = 0
    at_most: float = float("inf")

    @property
    def met(self) -> bool:
        return self.at_least <= self.value <= self.at_most

    def __str__(self) -> str:
        target = f"at least {self.at_least:g}" if self.at_least else f"at most {self.at_most:g}"
        verdict = "met   " if self.met else "MISSED"
        return f"{verdict} {self.name}: {self.value:.3g} ({target}); {self.figures}"


@dataclass(frozen=True)
class Lab:
    folder: Path

    def __call__(self, *arguments: str | Path, stdin: str = "") -> str:
        command = [
            "env",
            f"LAB_DIR={self.folder / 'state'}",
            str(CHECKOUT / "bin/lab"),
            *map(str, arguments),
        ]
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, cwd=CHECKOUT, check=False
        )
        if done.returncode:
            raise SystemExit(
                f"bench: bin/lab {arguments} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
            )
        return done.stdout

    def seconds(
        self, command: Sequence[str | Path], variables: Mapping[str, str] | None = None
    ) -> float:
        """The wall time of a command in the lab, without that of entering the lab."""
        settings = [f"{name}={value}" for name, value in (variables or {}).items()]
        started = time.time()
        script = 'date +%s.%N; exec "$@"'
        entered = self("exec", "--", "sh", "-c", script, "-", "env", *settings, *command)
        return time.time() - max(started, float(entered.partition("\n")[0]))


@contextmanager
def fresh_lab(*shape: str) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        try:
            lab("up", *shape)
            yield lab
        finally:
            lab("down")
