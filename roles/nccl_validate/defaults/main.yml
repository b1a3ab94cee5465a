---
nccl_validate_enabled: true
