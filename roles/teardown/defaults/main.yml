---
teardown_datasets: false
teardown_checkpoints: false
