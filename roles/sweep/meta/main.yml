---
galaxy_info:
  author: The gpufleet.ops maintainers
  description: Check the fleet's health, and load its idle hosts
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
