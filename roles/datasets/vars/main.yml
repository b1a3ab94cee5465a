---
datasets_by_fingerprint: "{{ datasets_list | gpufleet.ops.dataset_fingerprints }}"
datasets_entry: "{{ datasets_by_fingerprint[datasets_fingerprint] }}"
