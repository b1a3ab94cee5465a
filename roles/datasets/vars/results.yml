---
datasets_results: "{{ datasets_staged.datasets | default([]) }}"
