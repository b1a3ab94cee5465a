"""The Status with which the API server refuses a request, and the finding that it amounts to."""

from __future__ import annotations

import json
from dataclasses import dataclass
from http import HTTPStatus

from .._common.findings import Finding
from .._common.foreign import KubeObject
from .kinds import Kind

_MOST_QUOTED = 300  # characters of a body that is no Status, such as a proxy's error page


@dataclass(frozen=True)
class Status:
    code: int  # the HTTP status
    message: str  # for the user alone: nothing is decided by its words
    details: KubeObject | None = None  # None if the answer has none
    is_from_kubernetes: bool = False  # and not from a proxy or a load balancer

    @classmethod
    def parse(cls, code: int, body: str) -> Status:
        """Takes any body."""
        try:
            answer = json.loads(body)
            message = answer["message"]
        except (ValueError, KeyError, TypeError):
            return cls(code, body.strip()[:_MOST_QUOTED])
        is_status = answer.get("kind") == "Status"
        return cls(code, message, answer.get("details"), is_from_kubernetes=is_status)

    @property
    def names_an_object(self) -> bool:
        return bool(self.details and self.details.get("name"))

    def conflicting_fields(self) -> list[str]:
        """The fields that an apply would take from another field manager, such as .spec.parent."""
        if not self.details:
            return []
        fields = []
        for cause in self.details.get("causes", []):
            if cause.get("reason") == "FieldManagerConflict":
                fields.append(cause.get("field", ""))
        return fields


def may_pass(code: int) -> bool:
    """Whether the same request may succeed a moment later."""
    return code == HTTPStatus.TOO_MANY_REQUESTS or code >= HTTPStatus.INTERNAL_SERVER_ERROR


def finding_for(status: Status, kind: Kind, method: str) -> Finding:
    """What to tell the user about a refused request for an object of this kind."""
    if status.code == HTTPStatus.NOT_FOUND and kind.install and not status.names_an_object:
        message = f"The cluster has no CRD {kind.resource} that serves {kind.api_version}."
        return Finding("crd_missing", message, kind.install)

    message = f"Kubernetes refused a request for {kind.resource} ({status.code}): {status.message}."
    refused = Finding("api_refused", message, "Correct what the message names.")
    if _rejects_the_object(status, method):
        return refused
    if may_pass(status.code):
        fix = "Check the API server and its admission webhooks, then run again."
        return Finding("api_failing", message, fix)
    if status.code == HTTPStatus.UNAUTHORIZED:
        return Finding("api_unauthorized", message, "Renew the credentials in the kubeconfig.")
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
    """Whether a 403 or a 500 is about what was written, and not about the account or the server.

    A webhook denies with a code of its choice, and an apply that does not match the schema gets
    a 500. Neither has details. A denial by RBAC has them, as has a webhook that cannot be called.
    """
    if method == "GET" or not status.is_from_kubernetes:
        return False
    if status.code not in (HTTPStatus.FORBIDDEN, HTTPStatus.INTERNAL_SERVER_ERROR):
        return False
    return status.details is None
