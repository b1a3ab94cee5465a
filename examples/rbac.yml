# What each playbook needs. Bind those that the account is to run. site.yml needs those from label
# to audit.
# Server-side apply needs patch, and create for what does not exist yet.
# Events show a Node's history in `kubectl describe node`. They are made in the namespace default.
# resource.k8s.io shows the GPUs that DRA gives out. Without it, a task says what it could not see.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-init
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  # It does without any of these, and says so.
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list]}
  - {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes], verbs: [list]}
  - {apiGroups: [kubeflow.org], resources: [tfjobs], verbs: [list]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [clustertrainingruntimes.trainer.kubeflow.org], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-label
  labels: {gpufleet.ops/for-repair: "true", gpufleet.ops/for-sweep: "true"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Before repartitioning.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-stage
  labels: {gpufleet.ops/for-repair: "true"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-schedule
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, create]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get, list]}
  # Volcano's configuration, and runtimes' scripts.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch, delete]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [list]}
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [get, create, delete]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, create, patch, delete]}
  - {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes, trainingruntimes], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [trainer.kubeflow.org, kubeflow.org], resources: [trainjobs, tfjobs], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-validate
  labels: {gpufleet.ops/for-repair: "true", gpufleet.ops/for-sweep: "true"}
rules:
  # For nccl_check and gpu_burn_check alike.
  # get and patch only for quarantine.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods, events, resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Dry runs, which show whether the probe would be admitted, and the marker pod of a quarantine.
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/log, configmaps], verbs: [get]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [get]}
  - {apiGroups: [""], resources: [services], verbs: [create, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, patch, delete]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, create, patch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [get]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-train
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  # A supervised run's placeholders, and the Jobs that keep them. The rest is for training jobs.
  - {apiGroups: [""], resources: [pods], verbs: [list, create, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
  - {apiGroups: [""], resources: [namespaces, pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [secrets, persistentvolumeclaims], verbs: [get, create, patch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [get]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list]}
  # patch takes a job's reservation out of its queue.
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list]}
  - {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes, trainingruntimes], verbs: [get, list]}
  - {apiGroups: [trainer.kubeflow.org, kubeflow.org], resources: [trainjobs, tfjobs], verbs: [get, list, create, delete]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-audit
  labels: {gpufleet.ops/for-sweep: "true"}
rules:
  # free_count_label also needs gpufleet-stage.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [list]}
---
# For the module node_maintenance.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-maintenance
  labels: {gpufleet.ops/for-repair: "true"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  # A cordon's marker pod, and placeholders that no run needs, with their Jobs.
  - {apiGroups: [""], resources: [pods], verbs: [list, create, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list]}
---
# Kubernetes fills this and the next with the rules of the roles above that have their label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-repair
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {gpufleet.ops/for-repair: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-sweep
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {gpufleet.ops/for-sweep: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-teardown
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods, services, secrets, persistentvolumeclaims], verbs: [list, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, delete]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, delete]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues, podgroups], verbs: [get, list, delete]}
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [list, delete]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, delete]}
  - {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes, trainingruntimes], verbs: [list, delete]}
  - {apiGroups: [trainer.kubeflow.org, kubeflow.org], resources: [trainjobs, tfjobs], verbs: [get, list, delete]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
