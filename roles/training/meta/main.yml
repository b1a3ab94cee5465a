---
galaxy_info:
  author: The gpufleet.ops maintainers
  description: Launch the declared runs and jobs
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
