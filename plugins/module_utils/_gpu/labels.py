"""From a host's facts to its Node's labels. docs/labels.md states the rules."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from .._common.findings import Json
from .fabric import is_active

MIXED = "mixed"

_BRANDS = {"NVIDIA", "Tesla", "GeForce", "Quadro", "GRID", "Generation", "Edition"}
_DATA_CENTRE_MODEL = re.compile(r"[A-Z]{1,2}\d{1,3}[A-Z]?")
# Cards report less than they are sold as: ECC and firmware keep up to a tenth.
_NOMINAL_GB = (
    *range(1, 7),
    8,
    10,
    11,
    12,
    16,
    20,
    24,
    32,
    40,
    48,
    64,
    72,
    80,
    94,
    96,
    141,
    144,
    180,
    186,
    192,
    288,
)


def hardware_labels(facts: Json) -> dict[str, str]:
    gpus = facts["gpus"]
    labels = {
        "gpu.vendor": "nvidia",
        "gpu.count": str(len(gpus)),
        "gpu.model": _common(model(gpu["name"]) for gpu in gpus if gpu["name"]),
        "gpu.mem": _common(
            f"{nominal_gb(gpu['memory_mib'])}gb" for gpu in gpus if gpu["memory_mib"]
        ),
        "gpu.mig": _common(
            "enabled" if gpu["mig_enabled"] else "disabled"
            for gpu in gpus
            if gpu["mig_enabled"] is not None
        ),
        "gpu.mig.profile": _common(
            device["profile"].replace("+", ".")
            for gpu in gpus
            for device in gpu["mig_devices"]
            if device["profile"]
        ),
        "gpu.rdma": "true" if any(is_active(port) for port in facts.get("nics", [])) else "false",
    }
    return {key: legal for key, value in labels.items() if (legal := legal_value(value))}


def labelled_part(facts: Json) -> Json:
    """A plain copy of what the labels need. Ansible makes every read of its own containers slow."""
    gpus = [
        {key: gpu[key] for key in ("name", "memory_mib", "mig_enabled", "mig_devices")}
        for gpu in facts.get("gpus") or []
    ]
    return {"gpus": gpus, "nics": facts.get("nics", [])}


def is_fully_read(facts: Json) -> bool:
    """Labels from less than this would replace good ones with gaps."""
    return bool(facts.get("gpus")) and all(
        None
        not in (
            gpu["name"],
            gpu["memory_mib"],
            gpu["mig_enabled"],
            *(each["profile"] for each in gpu["mig_devices"]),
        )
        for gpu in facts["gpus"]
    )


def inventory_labels(**values: object) -> dict[str, str]:
    return {
        f"gpu.{name}": legal
        for name, value in values.items()
        if value is not None and (legal := legal_value(str(value)))
    }


def model(product_name: str) -> str:
    """`NVIDIA A100-SXM4-80GB` gives `A100`; `NVIDIA GeForce RTX 4090` gives `RTX-4090`."""
    words = [word for word in re.split(r"[\s-]+", product_name.strip()) if word not in _BRANDS]
    if words and _DATA_CENTRE_MODEL.fullmatch(words[0]):
        return words[0]
    return "-".join(words)


def card_and_profile(operator_product: str) -> tuple[str, str | None]:
    """From nvidia.com/gpu.product: the card, and the MIG profile that the single strategy appends to it."""
    card, _mig, profile = operator_product.removesuffix("-SHARED").partition("-MIG-")
    return card, profile or None


def nominal_gb(memory_mib: int) -> int:
    reported = memory_mib / 1024
    return next(
        (size for size in _NOMINAL_GB if 0.9 * size <= reported <= size), math.ceil(reported)
    )


def _common(values: Iterable[str]) -> str:
    distinct = set(values)
    return MIXED if len(distinct) > 1 else "".join(distinct)


def legal_value(value: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", value).strip("._-")[:63].rstrip("._-")
