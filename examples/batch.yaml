apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1
kind: NodeOvercommitConfig
metadata:
  name: batch
spec:
  # Nodes labelled katalyst.kubewharf.io/overcommit_node_pool=batch.
  nodeOvercommitSelectorVal: batch
  # The ceiling. Each node gets as much of it as its usage allows.
  resourceOvercommitRatio:
    cpu: "2"
  enableDynamicOvercommit: true
