---
galaxy_info:
  author: The gpufleet.ops maintainers
  description: Read each node's hardware and label its Kubernetes Node
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
