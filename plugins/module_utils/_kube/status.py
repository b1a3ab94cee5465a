"""The Status with which the API server refuses a request, and the finding that it amounts to."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from http import HTTPStatus

from .._common.findings import Finding
from .._common.foreign import KubeObject
from .kinds import Kind

_MOST_QUOTED = 300  # characters of a body that is no Status, such as a proxy's error page

# A 500 has neither a reason nor details, whether etcd or the object is at fault. Only words tell.
_OBJECT_AT_FAULT = re.compile(
    r"admission webhook .* denied the request|failed to (create typed|create manager|convert)"
)
_STORAGE_AT_FAULT = re.compile(r"etcd|rpc error|context deadline exceeded|storage is \(re\)init")
_AWAY = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


@dataclass(frozen=True)
class Status:
    code: int  # the HTTP status
    message: str
    details: KubeObject | None = None  # None if the answer has none
    is_from_kubernetes: bool = False  # and not from a proxy or a load balancer

    @classmethod
    def parse(cls, code: int, body: str) -> Status:
        """Takes any body."""
        try:
            answer = json.loads(body)
            message = str(answer["message"])
        except (ValueError, KeyError, TypeError):
            return cls(code, body.strip()[:_MOST_QUOTED])
        is_status = answer.get("kind") == "Status"
        return cls(code, message, answer.get("details"), is_from_kubernetes=is_status)

    @property
    def names_an_object(self) -> bool:
        return bool(self.details and self.details.get("name"))

    @property
    def blames_the_object(self) -> bool:
        """A webhook denies with a code of its choice, and a misfit of the schema gets a 500."""
        return bool(_OBJECT_AT_FAULT.search(self.message))

    @property
    def disruption_budget(self) -> str | None:
        """Which one forbids an eviction, and why. Its 429 is also that of a server that is busy."""
        for cause in (self.details or {}).get("causes", []):
            if cause.get("reason") == "DisruptionBudget":
                return str(cause.get("message") or self.message).rstrip(".")
        return None

    @property
    def may_pass(self) -> bool:
        """Whether the same request may succeed a moment later."""
        if self.blames_the_object or self.disruption_budget:
            return False
        return self.code in _AWAY or self.code >= HTTPStatus.INTERNAL_SERVER_ERROR

    @property
    def is_outage(self) -> bool:
        """Whether the server itself or its etcd is away. A webhook may be down for good."""
        if not self.may_pass or "webhook" in self.message:
            return False
        if self.code in _AWAY or not self.is_from_kubernetes:
            return True
        return bool(_STORAGE_AT_FAULT.search(self.message))

    @property
    def is_denial(self) -> bool:
        return self.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)

    def conflicting_fields(self) -> list[str]:
        """The fields that an apply would take from another field manager, such as .spec.parent."""
        if not self.details:
            return []
        fields = []
        for cause in self.details.get("causes", []):
            if cause.get("reason") == "FieldManagerConflict":
                fields.append(cause.get("field", ""))
        return fields


def finding_for(status: Status, kind: Kind, method: str) -> Finding:
    """What to tell the user about a refused request for an object of this kind."""
    if status.code == HTTPStatus.NOT_FOUND and kind.install and not status.names_an_object:
        message = f"The cluster has no CRD {kind.resource} that serves {kind.api_version}."
        return Finding("crd_missing", message, kind.install)

    if status.disruption_budget:
        fix = "Give its pods room on other Nodes, or ask its owner to relax it."
        return Finding("eviction_blocked", f"{status.disruption_budget}.", fix)

    message = f"Kubernetes refused a request for {kind.resource} ({status.code}): {status.message}."
    refused = Finding("api_refused", message, "Correct what the message names.")
    if _rejects_the_object(status, method):
        return refused
    if status.may_pass:
        fix = "Check the API server, its etcd and its admission webhooks, then run again."
        return Finding("api_failing", message, fix)
    if status.code == HTTPStatus.UNAUTHORIZED:
        return Finding("api_unauthorized", message, "Renew the credentials in the kubeconfig.")
    if status.code == HTTPStatus.FORBIDDEN and "system:anonymous" in status.message:
        fix = "Give the context's user a token, a certificate or a credential plugin (exec)."
        return Finding("api_unauthorized", f"{message} The request had no credentials.", fix)
    if status.code == HTTPStatus.FORBIDDEN:
        fix = "Grant what the message names, or use an account that has it."
        return Finding("api_forbidden", message, fix)
    if status.code == HTTPStatus.NOT_FOUND:
        return Finding("api_not_found", message, "Create it, or correct the name.")
    if status.code == HTTPStatus.CONFLICT:
        fix = "Someone else changed it. Run again, with adopt: true if your values should win."
        return Finding("api_conflict", message, fix)
    return refused


def _rejects_the_object(status: Status, method: str) -> bool:
    """Whether it is about what was written, and not about the account or the server."""
    if method == "GET" or not status.is_from_kubernetes:
        return False
    # A denial by RBAC has details, and one by a webhook has none.
    is_webhooks_denial = status.code == HTTPStatus.FORBIDDEN and status.details is None
    return is_webhooks_denial or status.blames_the_object
