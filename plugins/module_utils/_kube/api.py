"""The API server, spoken to in raw JSON: the client's model classes cost more than the requests do."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlencode

from .._common.findings import FleetError, Json
from .config import load_configuration
from .kinds import POD, Kind

MANAGER = "gpufleet.ops"
MANAGED_BY = "app.kubernetes.io/managed-by"

_CONNECTIONS = 8
_PAGE = 500
_RETRY_PAUSES = (0.2, 0.5, 1, 2, 4)
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_REFUSALS = {
    400: ("api_refused", "Correct what the message names."),
    401: ("api_unauthorized", "Renew the credentials in the kubeconfig."),
    403: ("api_forbidden", "Grant what the message names, or use an account that has it."),
    404: ("api_not_found", "Create it, or correct the name."),
    409: (
        "api_conflict",
        "Someone else changed it. Run again, with adopt: true if your values should win.",
    ),
    500: ("api_failing", "Check the API server and its admission webhooks, then run again."),
}

Item = TypeVar("Item")
Result = TypeVar("Result")


class ApiError(FleetError):
    """The server answered, and said no."""

    def __init__(self, status: int, code: str, message: str, fix: str) -> None:
        super().__init__(code, message, fix)  # type: ignore[arg-type]
        self.status = status


class Api:
    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._configuration = load_configuration(kubeconfig, context)
        self._configuration.connection_pool_maxsize = _CONNECTIONS
        from kubernetes.client.rest import RESTClientObject

        self._pool = RESTClientObject(self._configuration).pool_manager

    @classmethod
    def of(cls, options: Json) -> Api:
        """The cluster that a task's CONNECTION_OPTIONS name."""
        return cls(options["kubeconfig"], options["context"])

    def get(self, kind: Kind, name: str, namespace: str | None = None) -> Json | None:
        try:
            return self._json("GET", kind, kind.path(namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def each(
        self,
        kind: Kind,
        namespace: str | None = None,
        *,
        metadata_only: bool = False,
        **selectors: str,
    ) -> Iterator[Json]:
        """Every object of a kind, a page at a time."""
        query: Json = {"limit": _PAGE, **selectors}
        headers = {"Accept": _METADATA_ONLY} if metadata_only else {}
        while True:
            page = self._json("GET", kind, kind.path(namespace), query, headers=headers)
            yield from page["items"] or []
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def apply(
        self,
        kind: Kind,
        manifest: Json,
        *,
        manager: str = MANAGER,
        force: bool = False,
        dry_run: bool = False,
        metadata_only: bool = False,
    ) -> Json:
        """Server-side apply. It can be repeated, so it also serves to create."""
        query = {"fieldManager": manager, "fieldValidation": "Strict", "force": str(force).lower()}
        if dry_run:
            query["dryRun"] = "All"
        path = kind.path(manifest["metadata"].get("namespace"), manifest["metadata"]["name"])
        headers = {"Content-Type": "application/apply-patch+yaml"}
        if metadata_only:
            headers["Accept"] = _METADATA_ONLY.replace("List", "")
            del query[
                "fieldValidation"
            ]  # it parses the body twice, and metadata has no field to misspell
        return self._json("PATCH", kind, path, query, manifest, headers)

    def create(self, kind: Kind, manifest: Json, *, dry_run: bool = False) -> Json | None:
        """None if the name is taken, which the server says only of an object that it found valid."""
        query = {
            "fieldManager": MANAGER,
            "fieldValidation": "Strict",
            **({"dryRun": "All"} if dry_run else {}),
        }
        path = kind.path(manifest["metadata"].get("namespace"))
        try:
            return self._json(
                "POST", kind, path, query, manifest, {"Content-Type": "application/json"}
            )
        except ApiError as error:
            if error.status == 409:
                return None
            raise

    def merge(self, kind: Kind, name: str, patch: Json, namespace: str | None = None) -> Json:
        headers = {"Content-Type": "application/merge-patch+json"}
        return self._json(
            "PATCH", kind, kind.path(namespace, name), {"fieldManager": MANAGER}, patch, headers
        )

    def delete(
        self, kind: Kind, name: str, namespace: str | None = None, *, grace: int | None = None
    ) -> None:
        """Delete an object and what it owns. It is no fault if it is gone already."""
        query: Json = {
            "propagationPolicy": "Background",
            **({} if grace is None else {"gracePeriodSeconds": grace}),
        }
        try:
            self._json("DELETE", kind, kind.path(namespace, name), query)
        except ApiError as error:
            if error.status != 404:
                raise

    def pod_log(self, name: str, namespace: str, **query: object) -> str:
        return self._send("GET", POD, f"{POD.path(namespace, name)}/log?{urlencode(query)}").decode(
            errors="replace"
        )

    def _json(
        self,
        method: str,
        kind: Kind,
        path: str,
        query: Json | None = None,
        body: Json | None = None,
        headers: Json | None = None,
    ) -> Json:
        data = self._send(method, kind, f"{path}?{urlencode(query or {})}", body, headers)
        try:
            answer: Json = json.loads(data)
        except ValueError:
            raise self._unreachable("its answer is not JSON") from None
        return answer

    def _send(
        self,
        method: str,
        kind: Kind,
        path: str,
        body: Json | None = None,
        headers: Json | None = None,
    ) -> bytes:
        pauses = iter(_RETRY_PAUSES)
        while True:
            response = self._exchange(method, path, body, headers or {})
            if response.status < 300:
                return bytes(response.data)
            pause = next(pauses, None) if response.status == 429 or response.status >= 500 else None
            if pause is None:
                raise refusal(kind, response.status, response.data.decode(errors="replace"))
            asked = response.headers.get("Retry-After", "")
            time.sleep(min(int(asked), 30) if asked.isdigit() else pause)

    def _exchange(self, method: str, path: str, body: Json | None, headers: Json) -> Any:
        import urllib3

        # Asked for each time, so that a token from an exec plugin is renewed.
        credentials = {
            auth["key"]: auth["value"] for auth in self._configuration.auth_settings().values()
        }
        try:
            return self._pool.request(
                method,
                self._configuration.host.rstrip("/") + path,
                body=None if body is None else json.dumps(body, ensure_ascii=False).encode(),
                headers={"User-Agent": MANAGER, **credentials, **headers},
                timeout=urllib3.Timeout(connect=5, read=30),
                retries=urllib3.Retry(
                    1, allowed_methods=None, redirect=0, respect_retry_after_header=False
                ),
            )
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(_root_cause(error)) from error

    def _unreachable(self, reason: str) -> FleetError:
        return FleetError(
            "api_unreachable",
            f"The Kubernetes API server at {self._configuration.host} cannot be reached: {reason}.",
            "Check that `kubectl get nodes` works with the same kubeconfig and context.",
        )


def all_if_installed(api: Api, kind: Kind, **query: Any) -> list[Json]:
    """A cluster without the kind's CRD has none."""
    try:
        return list(api.each(kind, **query))
    except FleetError as error:
        if error.finding.code != "crd_missing":  # type: ignore[comparison-overlap]
            raise
        return []


def get_if_installed(api: Api, kind: Kind, name: str, namespace: str | None) -> Json | None:
    try:
        return api.get(kind, name, namespace)
    except FleetError as error:
        if error.finding.code != "crd_missing":  # type: ignore[comparison-overlap]
            raise
        return None


def in_parallel(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(_CONNECTIONS) as threads:
        return list(threads.map(request, items))


def refusal(kind: Kind, status: int, body: str) -> FleetError:
    """The server's no, with what to do about it."""
    try:
        answer = json.loads(body)
        said, names_an_object = answer["message"], bool(answer.get("details", {}).get("name"))
    except (ValueError, KeyError, TypeError):
        said, names_an_object = body.strip()[:300], False
    if status == 404 and kind.install and not names_an_object:
        message = f"The cluster has no CRD {kind.resource} that serves {kind.api_version}."
        return FleetError("crd_missing", message, kind.install)  # type: ignore[arg-type]
    reason = status
    if (
        "denied the request" in said or "failed to create typed patch" in said
    ):  # a verdict, whatever its status
        reason = 400
    elif status == 429 or status >= 500:
        reason = 500
    code, fix = _REFUSALS.get(reason, _REFUSALS[400])
    return ApiError(
        status, code, f"Kubernetes refused a request for {kind.resource} ({status}): {said}.", fix
    )


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)
