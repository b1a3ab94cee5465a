---
galaxy_info:
  author: The gpufleet.ops maintainers
  description: Report the fleet's health, capacity and cost
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
