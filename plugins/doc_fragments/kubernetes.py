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

    PLAIN_POD = r"""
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
  annotations:
    description: Annotations of the pods. A value that is no text is written as JSON.
    type: dict
    default: {}
  resource_claims:
    description:
      Devices that come by dynamic resource allocation, such as the channel of a ComputeDomain.
    type: list
    elements: dict
    default: []
    suboptions:
      template:
        description: A ResourceClaimTemplate, from which each pod gets a claim of its own.
        type: str
      claim:
        description: A ResourceClaim that all pods share, in place of a template.
        type: str
      name:
        description: Its name within the pod. By default that of the template or the claim.
        type: str
      gpus:
        description: It gives each pod all of its GPUs, so C(nvidia.com/gpu) is not requested.
        type: bool
        default: false
  pod_patch:
    description:
      A merge patch for the pod template, with C(metadata) and C(spec). Lists merge by their items'
      C(name).
    type: dict
    default: {}
"""

    _FABRIC = r"""
  network_attachment:
    description:
      - The Multus network attachment of the training fabric, such as V(hostdevice-net). Several are
        written as in Multus's annotation, with commas between or as JSON.
      - The pods request the device that each attachment takes. One that moves a device into the pod
        is repeated for each of the O(rdma_per_node) devices.
    type: str
  rdma_resource:
    description:
      The name under which nodes advertise their RDMA devices, such as V(vpc.amazonaws.com/efa).
    type: str
    default: nvidia.com/hostdev
  rdma_per_node:
    description:
      How many of O(rdma_resource) each pod requests. By default only those that its network
      attachments take.
    type: int
  host_network:
    description:
      Use the node's network, and still the cluster's DNS. It excludes O(network_attachment).
    type: bool
    default: false
  huge_pages:
    description: How much of C(hugepages-2Mi) each pod requests, such as V(5120Mi) for EFA.
    type: str
  extra_resources:
    description: Further resources that each pod requests, as name and amount.
    type: dict
    default: {}
  nccl_topo_file:
    description: A topology file on the nodes, for NCCL to read as E(NCCL_TOPO_FILE).
    type: str
  nccl_topo_config_map:
    description:
      A ConfigMap that has the topology file, as V(NAME) or V(NAME/KEY). The key is by default
      C(topo.xml).
    type: str
"""

    POD = PLAIN_POD + _FABRIC
