---
- name: Remove what the collection made
  gpufleet.ops.teardown:
    datasets: "{{ teardown_datasets }}"
    checkpoints: "{{ teardown_checkpoints }}"
