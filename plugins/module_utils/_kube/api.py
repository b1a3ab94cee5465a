"""The API server, spoken to in raw JSON: the client's model classes cost more than the requests."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import urlencode

from .._common.findings import Finding, FleetError
from .._common.foreign import KubeObject
from .config import ClusterOptions, Whereabouts, pinned
from .connection import CONNECTIONS, Connection
from .kinds import POD, Kind
from .retries import Availability, Retries
from .status import Status, finding_for

MANAGER = "gpufleet.ops"
MANAGED_BY = "app.kubernetes.io/managed-by"

_PAGE_SIZE = 500
_METADATA_OF_ONE = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_METADATA_OF_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

Item = TypeVar("Item")
Result = TypeVar("Result")


class ApiError(FleetError):
    """The server answered, and said no."""

    def __init__(self, finding: Finding, status: Status) -> None:
        super().__init__(finding.code, finding.message, finding.fix)
        self.status = status.code
        self.conflicting_fields = status.conflicting_fields()


class Api:
    """One cluster. Threads may share it.

    A request is retried while the server is busy or away, as retries.py says. A refusal raises
    ApiError. A server that cannot be reached, and a kind that it does not serve, raise a plain
    FleetError.
    """

    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._connection = Connection(kubeconfig, context)
        self._availability = Availability()
        self._kubeconfig = kubeconfig
        self._context = context

    @classmethod
    def of(cls, options: ClusterOptions) -> Api:
        """The cluster that a task's options name."""
        return cls(options["kubeconfig"], options["context"])

    def whereabouts(self) -> Whereabouts:
        return {**pinned(self._kubeconfig, self._context), "server": self._connection.server}

    def clock(self) -> float:
        """As time.monotonic, but it stands still while an outage is waited out. For deadlines."""
        return self._availability.clock()

    def get(self, kind: Kind, name: str, namespace: str | None = None) -> KubeObject | None:
        """None if there is no such object."""
        try:
            return self._json("GET", kind, kind.path(namespace, name), {})
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def each(
        self,
        kind: Kind,
        namespace: str | None = None,
        *,
        metadata_only: bool = False,
        **selectors: str,
    ) -> Iterator[KubeObject]:
        """Every object of a kind that labelSelector and fieldSelector match, a page at a time."""
        query = {"limit": str(_PAGE_SIZE), **selectors}
        headers = {}
        if metadata_only:
            headers["Accept"] = _METADATA_OF_LIST
        while True:
            page = self._json("GET", kind, kind.path(namespace), query, headers=headers)
            yield from page["items"] or []
            next_page = page["metadata"].get("continue")
            if not next_page:
                return
            query["continue"] = next_page

    def apply(
        self,
        kind: Kind,
        manifest: KubeObject,
        *,
        manager: str = MANAGER,
        force: bool = False,
        dry_run: bool = False,
        metadata_only: bool = False,
    ) -> KubeObject:
        """Server-side apply. It can be repeated, so it also serves to create."""
        query = {"fieldManager": manager, "force": str(force).lower()}
        headers = {"Content-Type": "application/apply-patch+yaml"}
        if metadata_only:
            headers["Accept"] = _METADATA_OF_ONE
        else:
            # It parses the body twice, which metadata can do without: it has no field to misspell.
            query["fieldValidation"] = "Strict"
        if dry_run:
            query["dryRun"] = "All"
        metadata = manifest["metadata"]
        path = kind.path(metadata.get("namespace"), metadata["name"])
        return self._json("PATCH", kind, path, query, manifest, headers)

    def create(
        self, kind: Kind, manifest: KubeObject, *, dry_run: bool = False
    ) -> KubeObject | None:
        """None if the name is taken, which the server says only of an object that is valid."""
        query = {"fieldManager": MANAGER, "fieldValidation": "Strict"}
        if dry_run:
            query["dryRun"] = "All"
        path = kind.path(manifest["metadata"].get("namespace"))
        headers = {"Content-Type": "application/json"}
        try:
            return self._json("POST", kind, path, query, manifest, headers)
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT:
                return None
            raise

    def merge(
        self, kind: Kind, name: str, patch: KubeObject, namespace: str | None = None
    ) -> KubeObject:
        """A JSON merge patch, in which None removes a key."""
        query = {"fieldManager": MANAGER}
        headers = {"Content-Type": "application/merge-patch+json"}
        return self._json("PATCH", kind, kind.path(namespace, name), query, patch, headers)

    def delete(
        self, kind: Kind, name: str, namespace: str | None = None, *, grace: int | None = None
    ) -> None:
        """Deletes an object and what it owns. It is no fault if it is gone already."""
        query = {"propagationPolicy": "Background"}
        if grace is not None:
            query["gracePeriodSeconds"] = str(grace)
        try:
            self._json("DELETE", kind, kind.path(namespace, name), query)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    def evict(self, pod: KubeObject, *, dry_run: bool = False) -> None:
        """Raises ApiError at once if a disruption budget forbids it. The pod may be gone."""
        name = pod["metadata"]["name"]
        namespace = pod["metadata"]["namespace"]
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            # A StatefulSet's next pod has the same name, on another Node.
            "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
        }
        query = {"dryRun": "All"} if dry_run else {}
        path = f"{POD.path(namespace, name)}/eviction"
        try:
            self._json("POST", POD, path, query, eviction, {"Content-Type": "application/json"})
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise

    def pod_log(self, name: str, namespace: str, **query: object) -> str:
        """No outage is waited out: the log comes from the pod's node, which may be dead."""
        url = f"{POD.path(namespace, name)}/log?{urlencode(query)}"
        return self._send(Retries(Availability()), "GET", POD, url).decode(errors="replace")

    def _json(
        self,
        method: str,
        kind: Kind,
        path: str,
        query: Mapping[str, str],
        body: KubeObject | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> KubeObject:
        url = f"{path}?{urlencode(query)}"
        data = self._send(Retries(self._availability), method, kind, url, body, headers)
        try:
            answer: KubeObject = json.loads(data)
        except ValueError:
            raise self._connection.unreachable("its answer is not JSON") from None
        return answer

    def _send(
        self,
        retries: Retries,
        method: str,
        kind: Kind,
        url: str,
        body: KubeObject | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        content = None
        if body is not None:
            content = json.dumps(body, ensure_ascii=False).encode()
        headers = {"User-Agent": MANAGER, **(headers or {})}

        while True:
            try:
                response = self._connection.request(method, url, content, headers)
            except FleetError as error:
                fault = error.finding
                if retries.after_no_answer(fault):
                    continue
                raise FleetError(fault.code, fault.message + retries.account(), fault.fix) from None
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                retries.note_success()
                return response.data
            status = Status.parse(response.status, response.data.decode(errors="replace"))
            if not retries.after_refusal(status, response.headers.get("Retry-After", "")):
                break

        finding = finding_for(status, kind, method)
        if finding.code == "crd_missing":
            # As an ApiError, its 404 would pass for that of a missing object.
            raise FleetError(finding.code, finding.message, finding.fix)
        raise ApiError(replace(finding, message=finding.message + retries.account()), status)


def all_if_installed(
    api: Api, kind: Kind, *, metadata_only: bool = False, **selectors: str
) -> list[KubeObject]:
    """As Api.each, but a cluster without the kind's CRD has none."""
    try:
        return list(api.each(kind, metadata_only=metadata_only, **selectors))
    except FleetError as error:
        if error.finding.code != "crd_missing":
            raise
        return []


def get_if_installed(api: Api, kind: Kind, name: str, namespace: str | None) -> KubeObject | None:
    """As Api.get, but a cluster without the kind's CRD has none."""
    try:
        return api.get(kind, name, namespace)
    except FleetError as error:
        if error.finding.code != "crd_missing":
            raise
        return None


def in_parallel(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The results in the order of the items, with one thread for each of an Api's connections."""
    with ThreadPoolExecutor(CONNECTIONS) as threads:
        return list(threads.map(request, items))
