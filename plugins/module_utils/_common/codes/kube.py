"""Kubernetes and capacity."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # TODO
    # Fix: Run again. / Someone else changed it. Run again, with adopt: true if your values should
    # win.
    "api_conflict",
    # TODO
    # Fix: Check the API server and its admission webhooks, then run again.
    "api_failing",
    # TODO
    # Fix: Grant what the message names, or use an account that has it.
    "api_forbidden",
    # TODO
    # Fix: Create it, or correct priority_class. / Create it, or correct the name.
    "api_not_found",
    # TODO
    # Fix: Correct what the message names.
    "api_refused",
    # TODO
    # Fix: Renew the credentials in the kubeconfig.
    "api_unauthorized",
    # TODO
    # Fix: Check that `kubectl get nodes` works with the same kubeconfig and context.
    "api_unreachable",
    # TODO
    # Fix: Copy the edit into the inventory, or set adopt: true.
    "field_conflict",
    # TODO
    # Fix: Run `pip install kubernetes` there, or delegate the task to a host that has it.
    "kube_client_missing",
    # TODO
    # Fix: Check it, and the context's name, with `kubectl config get-contexts`.
    "kubeconfig_invalid",
    # TODO
    # Fix: Set KUBECONFIG or gpufleet_kubeconfig; for hosts without Kubernetes, set
    # gpufleet_kubernetes to false.
    "kubeconfig_missing",
    # TODO
    # Fix: Use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end.
    "label_illegal",
    # TODO
    # Fix: Set adopt (gpufleet_adopt) to true to take it over, or remove it: `kubectl label node …
    # …-`.
    "label_not_ours",
]
