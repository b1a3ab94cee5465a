---
galaxy_info:
  author: The gpufleet.ops maintainers
  description: Take nodes out, prove them, and put back those that pass
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
