"""Lists a bucket with rclone, in one request for each page of keys.

Asked for hashes, rclone makes a HEAD request for each object whose ETag is no MD5, one after
another, and it never prints an ETag. So we ask for none, and read the ETags from the store's
answers, which rclone puts in its log.
"""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from .._common.findings import FleetError
from .._common.foreign import ToolOutput
from .._common.text import last_line
from .rclone import DUMP_FLAGS, Rclone, log_entry, only
from .rclone_names import VERBATIM, by_encoding

_LIST_FLAGS = ("--recursive", "--files-only", "--no-mimetype")
_HEAD_FLAGS = ("--hash-type=md5", "--checkers=64")

_ANSWERED = re.compile(r"HTTP/\S+ 200")
_CHUNK_SIZE = re.compile(r"(?:^|\r\n)[0-9a-f]+\r\n")
_MD5 = re.compile("[0-9a-f]{32}")


class RemoteFile(NamedTuple):
    path: str
    size: int
    modified: str  # as rclone prints it
    md5: str = ""  # empty if it is not known
    etag: str = ""  # only one that is no MD5, as that of an object that was uploaded in parts


class _Log(NamedTuple):
    remarks: list[ToolOutput]
    etags: dict[str, str]  # by key


def list_files(rclone: Rclone, *, url_encoded: bool = False) -> Iterator[RemoteFile]:
    """Every key below the prefix, as it is. Empty markers of folders are none."""
    arguments = ["lsjson", rclone.remote, *_LIST_FLAGS, *DUMP_FLAGS, *VERBATIM.flags()]
    if url_encoded:
        arguments.append("--s3-list-url-encode=true")
    region_before = rclone.region_told
    files, log, exit_code = _listing(rclone, arguments)
    if rclone.region_told != region_before:
        files, log, exit_code = _listing(rclone, arguments)
    if exit_code:
        raise rclone.failure(log.remarks, exit_code)
    rclone.has_met_store = True

    prefix = rclone.remote.partition("/")[2]
    for file in files:
        etag = log.etags.pop(prefix + file.path, "")
        if _MD5.fullmatch(etag):
            yield RemoteFile(file.path, file.size, file.modified, md5=etag)
        else:
            yield RemoteFile(file.path, file.size, file.modified, file.md5, etag)


def ask_for_md5s(rclone: Rclone, paths: list[str]) -> dict[str, str]:
    """By HEAD requests, many at once. Some uploaders put an MD5 in an object's metadata.

    It is empty for an object without one. An object that is gone is left out.
    """
    md5s = {}
    for encoding, group in by_encoding(paths, rclone.remote).items():
        path_by_spelling = {encoding.spelled(path): path for path in group}
        arguments = ["lsjson", encoding.spelled(rclone.remote), *_LIST_FLAGS, *_HEAD_FLAGS]
        with only(path_by_spelling, encoding) as names, tempfile.TemporaryFile() as log:
            with rclone.running([*arguments, *names], log=log) as process:
                assert process.stdout
                files = _files_in(process.stdout, rclone.url)
            if process.returncode:
                log.seek(0)
                raise rclone.failure(map(log_entry, log), process.returncode)
        for file in files:
            if file.path in path_by_spelling:
                md5s[path_by_spelling[file.path]] = file.md5
    return md5s


def etags_in(response: str) -> dict[str, str]:
    """By key, from the dump of one HTTP response. None from one that is no readable listing."""
    if not _ANSWERED.match(response):
        return {}
    headers, _blank_line, body = response.partition("\r\n\r\n")
    if "transfer-encoding: chunked" in headers.lower():
        body = _CHUNK_SIZE.sub("", body)
    try:
        page = ElementTree.fromstring(body)
    except ElementTree.ParseError:
        return {}
    namespace = page.tag.removesuffix("ListBucketResult")
    is_url_encoded = page.findtext(f"{namespace}EncodingType") == "url"
    etags = {}
    for listed in page.iter(f"{namespace}Contents"):
        key = listed.findtext(f"{namespace}Key", "")
        if is_url_encoded:
            key = unquote_plus(key)
        etags[key] = listed.findtext(f"{namespace}ETag", "").strip('"').lower()
    return etags


def _listing(rclone: Rclone, arguments: list[str]) -> tuple[list[RemoteFile], _Log, int]:
    """The log comes apart from the files, as rclone would write it into the middle of a line."""
    with rclone.running(arguments, log=subprocess.PIPE) as process, ThreadPoolExecutor(1) as thread:
        assert process.stdout
        log = thread.submit(_read_log, rclone, process)
        try:
            files = _files_in(process.stdout, rclone.url)
        except BaseException:
            process.kill()  # which ends the thread
            raise
    return files, log.result(), process.returncode


def _read_log(rclone: Rclone, process: subprocess.Popen[bytes]) -> _Log:
    """Ends rclone if the store tells another region, or there are no keys."""
    assert process.stderr
    log = _Log([], {})
    try:
        for line in process.stderr:
            entry = log_entry(line)
            if entry.get("level") != "debug":
                log.remarks.append(entry)
            elif _ANSWERED.match(entry["msg"]):
                log.etags.update(etags_in(entry["msg"]))
            elif rclone.heed(entry["msg"]):
                process.kill()
                break
    except BaseException:
        process.kill()
        raise
    return log


def _files_in(listing: IO[bytes], url: str) -> list[RemoteFile]:
    files = []
    for line in listing:
        if line.strip() not in (b"", b"[", b"]"):
            files.append(_listed_file(line.decode(errors="replace"), url))
    return files


def _listed_file(line: str, url: str) -> RemoteFile:
    try:
        listed = json.loads(line.rstrip(",\n"))
        md5 = (listed.get("Hashes") or {}).get("md5", "")
        return RemoteFile(listed["Path"], listed["Size"], listed["ModTime"], md5)
    except (AttributeError, KeyError, ValueError):
        message = f"rclone's listing of {url} has a line that is no file: {last_line(line)}"
        fix = "Run again. If it stays, put another release of rclone on the host."
        raise FleetError("origin_failed", message, fix) from None
