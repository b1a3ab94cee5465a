---
datasets_fingerprints: "{{ datasets_list | map('to_json', sort_keys=true) | map('hash', 'sha256') | list }}"
datasets_entry: "{{ datasets_list[datasets_fingerprints.index(datasets_fingerprint)] }}"
