---
galaxy_info:
  author: The gpufleet.ops maintainers
  description: Remove what the collection made
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
