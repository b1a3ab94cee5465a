---
galaxy_info:
  author: The gpufleet.ops maintainers
  description: Apply Volcano queues and Kubeflow Trainer runtimes
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
