---
namespace: gpufleet
name: ops
version: 0.1.0
readme: README.md
authors:
  - The gpufleet.ops maintainers
description: Label, stage, schedule, validate and supervise GPU training clusters.
license:
  - GPL-3.0-or-later
tags:
  - infrastructure
  - linux
  - kubernetes
  - gpu
  - nccl
repository: https://example.org/gpufleet/ops  # a placeholder, as Galaxy requires the key
dependencies: {}
build_ignore:
  - ".*"
  - "*/.gitignore"
  - "*.tar.gz"
  - "*.egg-info"
  - Makefile
  - ansible.cfg
  - bin
  - inventories/lab
  - molecule
  - "*/__pycache__"
  - pyproject.toml
  - site.yml
  - tests
  - trainkit/build
