"""A simulated S3 store on loopback, for what MinIO cannot be made to do.

It holds any key, as AWS does, and can insist on a region, a payer or virtual-host addressing.
It checks no signature. The clients that talk to it are real.
"""

import base64
import hashlib
import os
import re
import threading
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote_plus, unquote, urlsplit
from xml.sax.saxutils import escape

BUCKET = "data"


@dataclass
class S3Store:
    objects: dict[str, bytes] = field(default_factory=dict)
    region: str = "us-east-1"
    # How a request that is signed for another region is refused: "header" and "body" say where
    # the right one is told, "silent" does not tell it, and "moved" refuses the right one too.
    redirect: str = "header"
    requester_pays: bool = False
    virtual_hosts_only: bool = False
    public: bool = False
    refuses_checksums: bool = False  # as Google's S3 interface does
    multipart: set[str] = field(default_factory=set)  # the keys whose ETag is no MD5
    md5_in_metadata: bool = False  # of those, as rclone uploads them
    modified: dict[str, str] = field(default_factory=dict)  # by key, where it is not the default
    # Is given the path and the body of each answer, and yields its pieces. If they fall short, the
    # connection is closed.
    sending: Callable = lambda _path, body: [body]
    heads: list = field(default_factory=list)  # the keys that HEAD requests asked for
    requests: list = field(default_factory=list)  # each is a path and its headers
    port: int = 0

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"


def keep_off_aws(monkeypatch, tmp_path):
    """No client then finds this machine's keys, its proxies or a metadata service."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


@contextmanager
def running_store():
    """It is also an HTTP proxy for itself, so that a bucket's host name needs no DNS."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False) as server:
        server.request_queue_size = 128
        server.server_bind()
        server.server_activate()
        server.store = S3Store(port=server.server_address[1])
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.store
        server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        store = self.server.store
        store.requests.append((self.path, self.headers))
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        key = unquote(url.path).removeprefix("/")
        is_virtual = self.headers["Host"].startswith(f"{BUCKET}.")
        bucket = BUCKET
        if not is_virtual:
            bucket, _slash, key = key.partition("/")

        if self._refused(store, is_virtual=is_virtual):
            return
        if bucket != BUCKET:
            self._error(404, "NoSuchBucket")
        elif self.command == "PUT":
            store.objects[key] = content
            self._answer(200, b"", ETag=_etag(content))
        elif self.command == "DELETE":
            store.objects.pop(key, None)
            self._answer(204, b"")
        elif not key:
            self._answer(200, _listing(store, dict(parse_qsl(url.query))).encode())
        elif key in store.objects:
            self._send_object(store, key)
        else:
            self._error(404, "NoSuchKey")

    do_HEAD = do_PUT = do_DELETE = do_GET

    def handle(self):
        with suppress(ConnectionError):  # a client may hang up once it has heard enough
            super().handle()

    def log_message(self, *_arguments):
        pass

    def _send_object(self, store, key):
        content = store.objects[key]
        headers = {"ETag": _etag_of(store, key)}
        if self.command == "HEAD":
            store.heads.append(key)
        if key in store.multipart and store.md5_in_metadata:
            md5 = hashlib.md5(content, usedforsecurity=False).digest()
            headers["x-amz-meta-md5chksum"] = base64.b64encode(md5).decode()
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not wanted:
            self._answer(200, content, **headers)
            return
        start = int(wanted[1])
        part = content[start : int(wanted[2] or len(content)) + 1]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        self._answer(206, part, **headers)

    def _refused(self, store, *, is_virtual):
        scope = re.search(r"/\d{8}/([^/]+)/s3/", self.headers.get("Authorization", ""))
        has_checksum = any("checksum" in name.lower() for name in self.headers)
        if store.virtual_hosts_only and not is_virtual:
            self._error(403, "SecondLevelDomainForbidden", "Please use virtual hosted style.")
        elif store.redirect == "moved" or (scope and scope[1] != store.region):
            self._redirect(store)
        elif not scope and not store.public:
            self._error(403, "AccessDenied")
        elif store.requester_pays and self.headers["x-amz-request-payer"] != "requester":
            self._error(403, "AccessDenied", "Access Denied")
        elif store.refuses_checksums and has_checksum:
            self._error(403, "SignatureDoesNotMatch", "Invalid argument.")
        else:
            return False
        return True

    def _redirect(self, store):
        if store.redirect == "body":
            region = f"<Region>{store.region}</Region>"
            self._error(400, "AuthorizationHeaderMalformed", more=region)
        elif store.redirect == "silent":
            self._error(400, "AuthorizationHeaderMalformed")
        else:
            self._error(301, "PermanentRedirect", **{"x-amz-bucket-region": store.region})

    def _error(self, status, code, message="Refused.", more="", **headers):
        body = f"<Error><Code>{code}</Code><Message>{message}</Message>{more}</Error>"
        self._answer(status, body.encode(), **headers)

    def _answer(self, status, body, **headers):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Last-Modified", "Wed, 01 May 2024 10:00:00 GMT")
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            pieces = self.server.store.sending(self.path, body)
            if sum(map(self.wfile.write, pieces)) < len(body):
                self.close_connection = True


def _etag(content):
    return f'"{hashlib.md5(content, usedforsecurity=False).hexdigest()}"'


def _etag_of(store, key):
    if key in store.multipart:
        return _etag(b"parts" + store.objects[key])[:-1] + '-2"'
    return _etag(store.objects[key])


def _listing(store, query):
    is_url_encoded = query.get("encoding-type") == "url"
    written = quote_plus if is_url_encoded else _as_xml
    prefix = query.get("prefix", "")
    parts = {"<EncodingType>url</EncodingType>"} if is_url_encoded else set()
    for key, content in list(store.objects.items()):
        if not key.startswith(prefix):
            continue
        folder, slash, _rest = key.removeprefix(prefix).partition("/")
        if slash and "delimiter" in query:
            common = written(f"{prefix}{folder}/")
            parts.add(f"<CommonPrefixes><Prefix>{common}</Prefix></CommonPrefixes>")
        else:
            modified = store.modified.get(key, "2024-05-01T10:00:00.000Z")
            parts.add(
                f"<Contents><Key>{written(key)}</Key><Size>{len(content)}</Size>"
                f"<ETag>{_etag_of(store, key)}</ETag>"
                f"<LastModified>{modified}</LastModified></Contents>"
            )
    found = "".join(sorted(parts))
    return f"<ListBucketResult><IsTruncated>false</IsTruncated>{found}</ListBucketResult>"


def _as_xml(key):
    """As AWS writes it, which is not legal XML for most control characters."""
    return re.sub("[\0-\x1f]", lambda match: f"&#x{ord(match[0]):x};", escape(key))
