---
# The default is for --start-at-task.
nccl_validate_unwanted: "{{ nccl_validate_checks.unwanted | default([]) }}"
