# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  kubeconfig:
    description:
      - The kubeconfig file.
      - By default E(KUBECONFIG), then C(~/.kube/config), then the service account of the pod that
        Ansible runs in.
    type: path
  context:
    description: The kubeconfig's context. By default its current one.
    type: str
requirements:
  - The Python package C(kubernetes), where the task runs.
"""

    OBJECT = r"""
options:
  name:
    description: The object's name.
    type: str
    required: true
  adopt:
    description:
      - Take over an object that differs and that this collection did not make, or a field that
        someone else has edited.
      - Without it, the task fails and leaves the object as it is.
    type: bool
    default: false
"""

    POD = r"""
options:
  image_pull_secrets:
    description: The names of the Secrets that allow pulling the image.
    type: list
    elements: str
    default: []
  tolerations:
    description: Kubernetes tolerations, in addition to the one for the C(nvidia.com/gpu) taint.
    type: list
    elements: dict
    default: []
  runtime_class:
    description: The pods' C(runtimeClassName), such as V(nvidia).
    type: str
  priority_class:
    description: The pods' C(priorityClassName).
    type: str
  privileged:
    description:
      Run privileged and with C(NET_ADMIN). Otherwise the pods get only C(IPC_LOCK), which RDMA
      needs.
    type: bool
    default: false
  network_attachment:
    description: The Multus network attachment of the training fabric, such as V(hostdevice-net).
    type: str
  rdma_resource:
    description: The name under which nodes advertise their RDMA devices.
    type: str
    default: nvidia.com/hostdev
  rdma_per_node:
    description: How many of O(rdma_resource) each pod requests. By default none.
    type: int
  shm_size:
    description: The size of the pods' memory-backed C(/dev/shm).
    type: str
    default: 16Gi
  env:
    description:
      Environment variables, passed as written. They are visible in the manifest, so put no secret
      here.
    type: dict
    default: {}
  host_mounts:
    description: Folders of the node to mount, such as staged datasets.
    type: list
    elements: dict
    default: []
    suboptions:
      host_path:
        description: The folder on the node. It must exist.
        type: str
        required: true
      mount_path:
        description: Where the pod sees it.
        type: str
        required: true
      read_only:
        description: Whether to mount it read-only.
        type: bool
        default: true
"""
