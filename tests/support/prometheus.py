"""Reads our metrics as Prometheus would."""

import re
import shutil
import subprocess

import pytest

needs_promtool = pytest.mark.skipif(
    not shutil.which("promtool"), reason="promtool is not installed; `make setup` installs it"
)

_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"\\(.)")


def promtool(*arguments, text=""):
    """Fails with what it says, which includes its lint."""
    done = subprocess.run(["promtool", *arguments], input=text.encode(), capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def samples_in(text):
    """Each as (name, labels, value). promtool does not notice a series that comes twice."""
    samples = []
    seen = set()
    for line in text.split("\n")[:-1]:
        if line.startswith("#"):
            continue
        series, _space, value = line.rpartition(" ")
        assert series not in seen
        seen.add(series)
        name, _brace, pairs = series.partition("{")
        labels = {key: _unescaped(escaped) for key, escaped in _LABEL.findall(pairs)}
        samples.append((name, labels, float(value)))
    return samples


def values(text, name, **wanted):
    """Of the series of gpufleet_NAME that have these labels."""
    found = []
    for metric, labels, value in samples_in(text):
        if metric == f"gpufleet_{name}" and wanted.items() <= labels.items():
            found.append(value)
    return found


def _unescaped(text):
    return _ESCAPE.sub(lambda escape: "\n" if escape[1] == "n" else escape[1], text)
