"""One request to the API server, with credentials that are current."""

from __future__ import annotations

import ssl
import threading
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING

from .._common.findings import FleetError
from . import tls
from .config import load_access
from .credentials import Credentials

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse, PoolManager

CONNECTIONS = 8

_CONNECT_TIMEOUT = 5  # seconds
_READ_TIMEOUT = 30


class Connection:
    """Threads may share it."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._access = load_access(kubeconfig, context)
        self._access.configuration.connection_pool_maxsize = CONNECTIONS
        self._source = self._access.credentials
        self._server = str(self._access.configuration.host).rstrip("/")
        self._lock = threading.Lock()
        self._pool: PoolManager | None = None
        self._pools_certificate: str | None = None

    @property
    def server(self) -> str:
        return self._server

    def request(
        self, method: str, url: str, body: bytes | None, headers: Mapping[str, str]
    ) -> BaseHTTPResponse:
        """Any answer is returned. Raises FleetError if there is none, or no credentials."""
        credentials = self._source.current()
        response = self._request_as(credentials, method, url, body, headers)
        if response.status != HTTPStatus.UNAUTHORIZED:
            return response
        renewed = self._source.renewed(credentials)
        if renewed == credentials:
            return response
        return self._request_as(renewed, method, url, body, headers)

    def unreachable(self, reason: str) -> FleetError:
        return FleetError(
            "api_unreachable",
            f"The Kubernetes API server at {self._server} cannot be reached: {reason}.",
            "Check that `kubectl get nodes` works with the same kubeconfig and context.",
        )

    def _request_as(
        self,
        credentials: Credentials,
        method: str,
        url: str,
        body: bytes | None,
        headers: Mapping[str, str],
    ) -> BaseHTTPResponse:
        import urllib3  # late, as in config.py

        if credentials.authorization:
            headers = {**headers, "Authorization": credentials.authorization}
        # Once more for a connection that the server has closed. Api sees to all else.
        retries = urllib3.Retry(
            1, allowed_methods=None, redirect=0, respect_retry_after_header=False
        )
        try:
            return self._pool_for(credentials.certificate).request(
                method,
                self._server + url,
                body=body,
                headers=headers,
                timeout=urllib3.Timeout(connect=_CONNECT_TIMEOUT, read=_READ_TIMEOUT),
                retries=retries,
            )
        except urllib3.exceptions.HTTPError as error:
            raise self._explained(error) from error

    def _pool_for(self, certificate: str | None) -> PoolManager:
        """A connection keeps the certificate that it was opened with, so a new one needs a pool."""
        with self._lock:
            if self._pool is None or certificate != self._pools_certificate:
                self._pool = self._new_pool(certificate)
                self._pools_certificate = certificate
            return self._pool

    def _new_pool(self, certificate: str | None) -> PoolManager:
        from kubernetes.client.rest import RESTClientObject

        pool: PoolManager = RESTClientObject(self._access.configuration).pool_manager
        if self._server.startswith("https"):
            context = tls.context_for(self._access, certificate)
            # The context has the CA already.
            pool.connection_pool_kw.update(ssl_context=context, ca_certs=None)
        return pool

    def _explained(self, error: BaseException) -> FleetError:
        causes = list(_causes(error))
        for cause in causes:
            if isinstance(cause, ssl.SSLCertVerificationError):
                return tls.not_trusted(self._server, cause)
        root = causes[-1]
        if isinstance(root, OSError) and root.strerror:
            return self.unreachable(root.strerror)
        return self.unreachable(str(root))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error itself first, and its root cause last."""
    while error:
        yield error
        error = error.__cause__ or error.__context__
