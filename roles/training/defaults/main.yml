---
training_runs: "{{ gpufleet_runs | default([]) }}"
training_restart: "{{ gpufleet_restart | default(none) }}"
