"""Takes off a log line what terminals and launchers put on it."""

from __future__ import annotations

import re

_ESCAPE = re.compile(
    r"(?:\x1b|#033)\[[0-?]*[ -/]*[@-~]"  # colours and cursor movements; syslog writes ESC as #033
    r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # links and window titles
    r"|\x1b\(B"  # part of the reset that tput sends
)

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_ISO_TIME = rf"\d{{4}}-\d\d-\d\dT{_CLOCK}(?:Z|[+-]\d\d:?\d\d)"
_JOURNAL_TIMES = (
    rf"[A-Z][a-z]{{2}} [ \d]\d {_CLOCK}",  # short
    _ISO_TIME,  # short-iso
    rf"[A-Z][a-z]{{2}} \d{{4}}-\d\d-\d\d {_CLOCK} \S+",  # short-full
    r"\[ *\d+\.\d+\]",  # short-monotonic
    r"\d{10}\.\d{6}",  # short-unix
)
_PREFIXES = (
    r"\[[A-Za-z_]+\d+\]: ?",  # PyTorch's [rank3]: and torchrun's [default3]:
    r" *\d+:(?: |$)",  # srun --label
    r"\[pod/[^\]\s]+\] ?",  # kubectl logs --prefix
    rf"(?:{'|'.join(_JOURNAL_TIMES)}) [\w.-]+ (?:[^\s\[]+\[\d+\]|kernel):(?: |$)",  # journalctl
    rf"{_ISO_TIME}(?: std(?:out|err) [FP])?(?: |$)",  # kubectl logs --timestamps, /var/log/pods
    rf"(?:\w{{3}} \w{{3}} [ \d]\d {_CLOCK} \d{{4}})?(?:\[[^\]\s]+\])*<std\w+>: ?",  # Open MPI
    r"\[\d+\] ",  # MPICH and Intel MPI
    r"\([^\s()]+(?:\([^()]*\))? pid=\d+(?:, ip=[\d.]+)?\) ",  # Ray
    r"(?=\S+\d: )(?!python)(?:(?:[a-z\d]+[.-])+[a-z]*|node|worker|gpu)\d+: ",  # pdsh
    r"[\w.-]+/\d+ (?=\[rank)",  # NeMo-Run
)
# Launchers nest: kubectl shows what mpirun made of what PyTorch printed.
_PREFIX = re.compile(f"(?:{'|'.join(_PREFIXES)})*")
_LONGEST_PREFIX = 1 << 16  # matching takes memory for each prefix in a row

_TO_NINES = bytes.maketrans(b"012345678", b"999999999")


def without_colour(text: str) -> str:
    """Drops colours and cursor movements."""
    if "\x1b" in text or "#033" in text:
        return _ESCAPE.sub("", text)
    return text


def encoded(text: str) -> bytes:
    """Ansible keeps the bytes that are no UTF-8 as surrogates."""
    return text.encode(errors="surrogatepass")


def decoded(line: bytes) -> str:
    return line.decode(errors="surrogatepass")


def shape_of(line: bytes) -> bytes:
    """The line with a 9 for each digit. Most lines of a log share their shape with many."""
    return line.translate(_TO_NINES)


def text_shape(line: str) -> str:
    return decoded(shape_of(encoded(line)))


def may_have_syslog_colours(shape: bytes) -> bool:
    """Only the digits tell #033 from other text."""
    return b"#999[" in shape


def is_plain(line: str) -> bool:
    """A cheap test that a line has no colours and is not redrawn."""
    if "\x1b" in line or "\r" in line or "\b" in line:
        return False
    return line.isascii() and "#033" not in line


def may_need_cleaning(text: str) -> bool:
    """False if the words of its lines are as redrawn_lines() would leave them."""
    if "\x1b" in text or "\b" in text or "\xa0" in text:
        return True
    return "#" in text and "#033" in text


def split_prefix(line: str) -> tuple[str, str]:
    """What launchers put before a line without colour, and the line with its own indent."""
    prefix = _PREFIX.match(line, 0, _LONGEST_PREFIX)
    end = prefix.end() if prefix else 0
    return line[:end], line[end:]


def as_shown(text: str) -> str:
    """Without colours, and without the characters that only look like nothing or like a space."""
    text = without_colour(text).lstrip("\ufeff")
    text = text.replace("\b", "")  # Keras rubs its bar out with backspaces
    return text.replace("\xa0", " ")  # a log that was copied from a web console


def redrawn_lines(text: str) -> list[str]:
    """The lines without colour, with each redrawing of a progress bar as a line of its own."""
    return as_shown(text).splitlines()


def clean_lines(text: str) -> list[str]:
    """The lines as the program wrote them."""
    return [split_prefix(line)[1] for line in redrawn_lines(text)]
