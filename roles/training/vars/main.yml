---
# In a dry run of site.yml, these would have been mended by the plays before this one.
training_made_earlier:
  - dataset_missing
  - no_node_matches
  - mig_strategy
  - queue_missing
  - runtime_missing
  - topology_missing
  - volcano_lacks_gang
  - volcano_lacks_topology
