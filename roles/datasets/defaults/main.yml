---
datasets_list: "{{ gpufleet_datasets | default([]) }}"
