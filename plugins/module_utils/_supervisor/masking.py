"""Keeps the secrets in a run's environment out of whatever is quoted from its logs.

Text is masked before it is cut short or parsed, as half a secret can no longer be recognised.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypedDict
from urllib.parse import quote, unquote

MASK = "********"

_SHORTEST = 6  # a shorter value would match by chance, and mask what is no secret
_SECRET_NAME = re.compile(
    r"KEY|TOKEN|SECRET|PASS|PWD|CREDENTIAL|AUTH(?!OR\b)|COOKIE|DSN|WEBHOOK", re.I
)
_NUMERIC_SECRET_NAME = re.compile(r"PASS|PWD|SECRET|KEY$|TOKEN$", re.I)  # not MAX_TOKENS
_LOGIN_IN_URL = re.compile(r"://([^\s/:@]*):(\S+)@|://([^\s/:@]+)@")
_SETTING = re.compile(r"([\w.-]+)[\"']?\s*[=:]\s*[\"']?(?!//)([^\s&;,\"'}]+)")
_SECRET_SETTING = re.compile(r"key$|token|secret|pass|pwd|credential|sig(nature)?$", re.I)
_PASSWORD_IN_ANY_URL = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/@]{1,1000}@")


class Fingerprint(TypedDict):
    """Recognises a secret when the run has ended and its environment is forgotten."""

    length: int  # characters
    sha256: str  # of a salt followed by the secret


def secrets_in(env: Mapping[str, str]) -> list[str]:
    """The longest first, so that one which holds another is masked whole."""
    found: set[str] = set()
    for name, value in env.items():
        for secret in _secrets_of(name, value):
            found.update(_spellings_of(secret))
    long_enough = [secret for secret in found if len(secret) >= _SHORTEST]
    return sorted(long_enough, key=lambda secret: (-len(secret), secret))


def masked(text: str, secrets: Iterable[str]) -> str:
    """The password of any URL is masked too, whether or not it is among `secrets`."""
    for secret in secrets:
        text = text.replace(secret, MASK)
    if "@" in text:
        text = _PASSWORD_IN_ANY_URL.sub(rf"\1{MASK}@", text)
    return text


def fingerprints_of(secrets: Iterable[str], salt: str) -> list[Fingerprint]:
    return [Fingerprint(length=len(secret), sha256=_hash(secret, salt)) for secret in secrets]


def masked_by_fingerprints(line: str, fingerprints: Iterable[Fingerprint], salt: str) -> str:
    """Slow, and meant for the few lines that somebody asks to see."""
    secrets = []
    for fingerprint in fingerprints:
        length = fingerprint["length"]
        for start in range(len(line) - length + 1):
            candidate = line[start : start + length]
            if _hash(candidate, salt) == fingerprint["sha256"]:
                secrets.append(candidate)
                break
    return masked(line, secrets)


def _secrets_of(name: str, value: str) -> Iterator[str]:
    names_a_secret = _NUMERIC_SECRET_NAME if value.isdecimal() else _SECRET_NAME
    if names_a_secret.search(name):
        yield value
    for _user, password, token in _LOGIN_IN_URL.findall(value):
        yield password or token
    for setting, setting_value in _SETTING.findall(value):  # in a query, a DSN or JSON
        if _SECRET_SETTING.search(setting) and not setting_value.isdecimal():
            yield setting_value


def _spellings_of(secret: str) -> list[str]:
    """As a log may show it: as it is, in or out of a URL, escaped by Python, or line by line."""
    escaped = repr(secret)[1:-1]
    lines = map(str.strip, secret.splitlines())
    return [secret, unquote(secret), quote(secret, safe=""), escaped, *lines]


def _hash(secret: str, salt: str) -> str:
    return hashlib.sha256(f"{salt}{secret}".encode(errors="replace")).hexdigest()
