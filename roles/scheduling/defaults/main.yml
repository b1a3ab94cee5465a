---
scheduling_kubernetes: "{{ gpufleet_kubernetes | default(true) }}"
scheduling_kubeconfig: "{{ gpufleet_kubeconfig | default(none) }}"
scheduling_context: "{{ gpufleet_context | default(none) }}"
scheduling_adopt: "{{ gpufleet_adopt | default(false) }}"
scheduling_queues: "{{ gpufleet_queues | default([]) }}"
scheduling_runtimes: "{{ gpufleet_runtimes | default([]) }}"
scheduling_pod: "{{ gpufleet_pod | default({}) }}"
