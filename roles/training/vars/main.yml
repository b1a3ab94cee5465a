---
training_jobs: "{{ training_train_jobs + training_tf_jobs }}"
