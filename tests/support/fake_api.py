"""An API server in memory, which does as much as our modules ask of one."""

import copy
import itertools
import time

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import kinds

CREATED = "2030-01-01T00:00:00Z"


class FakeApi:
    """It has no controllers, no defaults and no field managers."""

    clock = staticmethod(time.monotonic)
    forbidden = ()  # the kinds that may not be read

    def __init__(self, **objects):
        """Each keyword is a kind, such as pod_group, with the objects that exist."""
        self.objects = {}
        self.writes = []  # each as (verb, kind's name, object's name); dry runs are left out
        self.logs = {}  # by the pod's name
        self._uids = itertools.count(1)
        for name, things in objects.items():
            for thing in things:
                self.add(getattr(kinds, name.upper()), thing)

    def whereabouts(self):
        return {"kubeconfig": "/no/kubeconfig", "context": None, "server": "https://fake.invalid"}

    def add(self, kind, thing):
        """As someone else would."""
        stored = self._as_stored(kind, thing)
        self.objects[_key_of(kind, thing)] = stored
        return stored

    def get(self, kind, name, namespace=None):
        self._require_readable(kind)
        return copy.deepcopy(self.objects.get((kind.name, namespace, name)))

    def each(self, kind, namespace=None, *, metadata_only=False, **selectors):
        self._require_readable(kind)
        for (kind_name, its_namespace, _name), thing in list(self.objects.items()):
            in_scope = kind_name == kind.name and namespace in (None, its_namespace)
            in_scope = in_scope and is_on_node(thing, selectors.get("fieldSelector"))
            if in_scope and _has_labels(thing, selectors.get("labelSelector")):
                yield copy.deepcopy(thing)

    def create(self, kind, manifest, *, dry_run=False):
        if _key_of(kind, manifest) in self.objects:
            return None
        return self._write("create", kind, self._as_stored(kind, manifest), dry_run)

    def apply(self, kind, manifest, *, force=False, dry_run=False):
        applied = self._as_stored(kind, manifest)
        live = self.objects.get(_key_of(kind, manifest))
        if live:
            applied["metadata"]["uid"] = live["metadata"]["uid"]
            applied = {**live, **applied}
        return self._write("apply", kind, applied, dry_run)

    def merge(self, kind, name, patch, namespace=None):
        live = self.get(kind, name, namespace)
        _merge_into(live, patch)
        return self._write("merge", kind, live, dry_run=False)

    def delete(self, kind, name, namespace=None, *, grace=None):
        """With what it owns."""
        deleted = self.objects.pop((kind.name, namespace, name), None)
        if not deleted:
            return
        self.writes.append(("delete", kind.name, name))
        for key, thing in list(self.objects.items()):
            owners = thing["metadata"].get("ownerReferences", [])
            if any(owner["uid"] == deleted["metadata"]["uid"] for owner in owners):
                del self.objects[key]

    def pod_log(self, name, namespace, **_query):
        return self.logs.get(name, "")

    def _require_readable(self, kind):
        if kind in self.forbidden:
            raise FleetError("api_forbidden", f"{kind.resource} is forbidden.", "Grant it.")

    def _as_stored(self, kind, thing):
        stored = {"kind": kind.name, **copy.deepcopy(thing)}
        metadata = stored["metadata"]
        metadata.setdefault("uid", f"uid-{next(self._uids)}")
        metadata.setdefault("creationTimestamp", CREATED)
        metadata.setdefault("resourceVersion", "1")
        return stored

    def _write(self, verb, kind, thing, dry_run):
        if not dry_run:
            self.objects[_key_of(kind, thing)] = thing
            self.writes.append((verb, kind.name, thing["metadata"]["name"]))
        return copy.deepcopy(thing)


def _key_of(kind, thing):
    metadata = thing["metadata"]
    return (kind.name, metadata.get("namespace"), metadata["name"])


def is_on_node(thing, selector):
    """Of a field selector, only a last `spec.nodeName=` is heeded."""
    _others, is_asked, node = (selector or "").partition("spec.nodeName=")
    return not is_asked or thing["spec"].get("nodeName") == node


def _has_labels(thing, selector):
    if not selector:
        return True
    labels = thing["metadata"].get("labels", {})
    for requirement in selector.split(","):
        key, equals, value = requirement.partition("=")
        if key not in labels or (equals and labels[key] != value):
            return False
    return True


def _merge_into(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            _merge_into(target.setdefault(key, {}), value)
        else:
            target[key] = value
