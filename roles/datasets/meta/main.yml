---
galaxy_info:
  author: The gpufleet.ops maintainers
  description: Stage datasets on each node
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
