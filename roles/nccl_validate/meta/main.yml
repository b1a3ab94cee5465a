---
galaxy_info:
  author: The gpufleet.ops maintainers
  description: Prove the path between the nodes, and fail those that cannot train
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
