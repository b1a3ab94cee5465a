---
training_runs: "{{ gpufleet_runs | default([]) }}"
training_restart: "{{ gpufleet_restart | default(none) }}"
training_train_jobs: "{{ gpufleet_train_jobs | default([]) }}"
training_tf_jobs: "{{ gpufleet_tf_jobs | default([]) }}"
training_pod: "{{ gpufleet_pod | default({}) }}"
training_cluster: >-
  {{ {'kubeconfig': gpufleet_kubeconfig | default(none),
      'context': gpufleet_context | default(none),
      'adopt': gpufleet_adopt | default(false)}
     | combine(gpufleet_volcano_location | default({})) }}
