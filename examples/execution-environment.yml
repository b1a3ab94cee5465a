---
# Build the collection into this folder, then run: ansible-builder build --tag gpufleet-ops
version: 3
images:
  base_image:
    name: python:3.12-slim
dependencies:
  python_interpreter:
    python_path: /usr/local/bin/python3
  ansible_core:
    package_pip: ansible-core>=2.19
  ansible_runner:
    package_pip: ansible-runner
  galaxy:
    collections:
      - {name: collection/gpufleet-ops-0.1.0.tar.gz, type: file}
additional_build_files:
  - {src: gpufleet-ops-0.1.0.tar.gz, dest: collection}
additional_build_steps:
  prepend_base:
    - RUN apt-get update && apt-get install --yes --no-install-recommends openssh-client
options:
  package_manager_path: /usr/bin/apt-get
