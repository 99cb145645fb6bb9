# Made by `cargo xtask codegen`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
  name: noderesourcetopologies.topology.node.k8s.io
spec:
  group: topology.node.k8s.io
  names:
    kind: NodeResourceTopology
    plural: noderesourcetopologies
    shortNames:
    - node-res-topo
    singular: noderesourcetopology
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A node's NUMA zones, with what each has and has left. It is named after the
          node.
        properties:
          topologyPolicies:
            description: "Deprecated: the attributes topologyManagerPolicy and topologyManagerScope say the same."
            items:
              type: string
            type: array
          zones:
            items:
              properties:
                attributes:
                  items:
                    properties:
                      name:
                        type: string
                      value:
                        type: string
                    required:
                    - name
                    - value
                    type: object
                  type: array
                costs:
                  description: The distance to each zone, this one included.
                  items:
                    properties:
                      name:
                        type: string
                      value:
                        format: int64
                        type: integer
                    required:
                    - name
                    - value
                    type: object
                  type: array
                name:
                  description: For a NUMA node, "node-" and the kernel's id.
                  type: string
                parent:
                  type: string
                resources:
                  items:
                    properties:
                      allocatable:
                        description: What the kubelet may pin to pods.
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      available:
                        description: What it has not pinned yet.
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      capacity:
                        description: What the hardware has.
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      name:
                        type: string
                    required:
                    - allocatable
                    - available
                    - capacity
                    - name
                    type: object
                  type: array
                type:
                  description: For a NUMA node, "Node".
                  type: string
              required:
              - name
              - type
              type: object
            type: array
        required:
        - topologyPolicies
        - zones
        title: TopologyContent
        type: object
    served: true
    storage: false
  - name: v1alpha2
    schema:
      openAPIV3Schema:
        description: >-
          A node's NUMA zones, with what each has and has left. It is named after the
          node.
        properties:
          attributes:
            description: >-
              Facts about the whole node, such as the kubelet's policy and the fingerprint of
              its pods.
            items:
              properties:
                name:
                  type: string
                value:
                  type: string
              required:
              - name
              - value
              type: object
            type: array
          topologyPolicies:
            description: "Deprecated: the attributes topologyManagerPolicy and topologyManagerScope say the same."
            items:
              type: string
            type: array
          zones:
            items:
              properties:
                attributes:
                  items:
                    properties:
                      name:
                        type: string
                      value:
                        type: string
                    required:
                    - name
                    - value
                    type: object
                  type: array
                costs:
                  description: The distance to each zone, this one included.
                  items:
                    properties:
                      name:
                        type: string
                      value:
                        format: int64
                        type: integer
                    required:
                    - name
                    - value
                    type: object
                  type: array
                name:
                  description: For a NUMA node, "node-" and the kernel's id.
                  type: string
                parent:
                  type: string
                resources:
                  items:
                    properties:
                      allocatable:
                        description: What the kubelet may pin to pods.
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      available:
                        description: What it has not pinned yet.
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      capacity:
                        description: What the hardware has.
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      name:
                        type: string
                    required:
                    - allocatable
                    - available
                    - capacity
                    - name
                    type: object
                  type: array
                type:
                  description: For a NUMA node, "Node".
                  type: string
              required:
              - name
              - type
              type: object
            type: array
        required:
        - zones
        title: TopologyContent
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeovercommitconfigs.overcommit.katalyst.kubewharf.io
spec:
  group: overcommit.katalyst.kubewharf.io
  names:
    kind: NodeOvercommitConfig
    plural: nodeovercommitconfigs
    shortNames:
    - noc
    singular: nodeovercommitconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.resourceOvercommitRatio
      name: OvercommitRatio
      type: string
    - jsonPath: .spec.nodeOvercommitSelectorVal
      name: Selector
      type: string
    - jsonPath: .status.matchedNodes
      name: Matched
      type: integer
    - jsonPath: .status.appliedNodes
      name: Applied
      type: integer
    - jsonPath: .status.heldUpNodes
      name: Held-Up
      type: integer
    - jsonPath: .status.canaryNodes
      name: Canaries
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Lets the nodes of one pool advertise more CPU and memory than they have.
        properties:
          spec:
            description: Lets the nodes of one pool advertise more CPU and memory than they have.
            properties:
              canary:
                description: >-
                  Gives some of the nodes other ratios, so that a change can be tried on those
                  first.
                nullable: true
                properties:
                  nodes:
                    description: "How many of the config's nodes: a count, or a percentage such as \"10%\", which is rounded up."
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a count such as 2, or a percentage such as "10%"
                      rule: "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')"
                  resourceOvercommitRatio:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    description: Their highest ratios. A missing key means the config's own ratio.
                    type: object
                    x-kubernetes-validations:
                    - message: use only the keys cpu and memory, in lower case
                      rule: "size(self) == (has(self.cpu) ? 1 : 0) + (has(self.memory) ? 1 : 0)"
                    - message: "write a decimal number in quotes, such as cpu: \"1.5\", from 1 up to the controller's --max-ratio (10 by default, 100 at most)"
                      rule: "!('cpu' in self) || type(self['cpu']) == string && self['cpu'].matches('^[+]?[0-9]*([0-9][.]?|[.][0-9]+)([eE][+-]?[0-9])?$') && double(self['cpu']) >= 1.0 && double(self['cpu']) <= 100.0"
                    - message: "write a decimal number in quotes, such as memory: \"1.5\", from 1 up to the controller's --max-ratio (10 by default, 100 at most)"
                      rule: "!('memory' in self) || type(self['memory']) == string && self['memory'].matches('^[+]?[0-9]*([0-9][.]?|[.][0-9]+)([eE][+-]?[0-9])?$') && double(self['memory']) >= 1.0 && double(self['memory']) <= 100.0"
                required:
                - nodes
                type: object
              enableDynamicOvercommit:
                description: |-
                  Unset: a node gets the lower of its estimate and the ratio, and stays at 1 while an estimate is to be expected.
                  True: one is always expected. False: estimates are ignored.
                nullable: true
                type: boolean
              nodeOvercommitSelectorVal:
                description: >-
                  Selects the nodes whose label katalyst.kubewharf.io/overcommit_node_pool has
                  this value.
                maxLength: 1024
                type: string
                x-kubernetes-validations:
                - message: "write a label value such as batch-pool: up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
                  rule: self.matches('^([A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?$')
              nodeSelector:
                description: |-
                  Selects nodes by any labels. With nodeOvercommitSelectorVal too, a node must match both. If both are empty, no node
                  is selected. Of two configs that select a node, the newer applies.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              relief:
                description: "What pods may be evicted for when a node is overloaded: Memory (the default), All (CPU too) or Off."
                enum:
                - Memory
                - All
                - "Off"
                - false
                x-kubernetes-preserve-unknown-fields: true
              resourceOvercommitRatio:
                additionalProperties:
                  x-kubernetes-int-or-string: true
                description: "The highest ratio for cpu and for memory, in quotes, such as cpu: \"1.5\". A missing key means \"1\"."
                type: object
                x-kubernetes-validations:
                - message: use only the keys cpu and memory, in lower case
                  rule: "size(self) == (has(self.cpu) ? 1 : 0) + (has(self.memory) ? 1 : 0)"
                - message: "write a decimal number in quotes, such as cpu: \"1.5\", from 1 up to the controller's --max-ratio (10 by default, 100 at most)"
                  rule: "!('cpu' in self) || type(self['cpu']) == string && self['cpu'].matches('^[+]?[0-9]*([0-9][.]?|[.][0-9]+)([eE][+-]?[0-9])?$') && double(self['cpu']) >= 1.0 && double(self['cpu']) <= 100.0"
                - message: "write a decimal number in quotes, such as memory: \"1.5\", from 1 up to the controller's --max-ratio (10 by default, 100 at most)"
                  rule: "!('memory' in self) || type(self['memory']) == string && self['memory'].matches('^[+]?[0-9]*([0-9][.]?|[.][0-9]+)([eE][+-]?[0-9])?$') && double(self['memory']) >= 1.0 && double(self['memory']) <= 100.0"
            type: object
          status:
            nullable: true
            properties:
              advertised:
                description: The allocatable that those nodes advertise, in total.
                nullable: true
                properties:
                  cpu:
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  memory:
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                required:
                - cpu
                - memory
                type: object
              appliedNodes:
                description: How many nodes advertise what this config gives them.
                format: int64
                nullable: true
                type: integer
              canaryNodes:
                description: How many nodes have the ratios of spec.canary.
                format: int64
                nullable: true
                type: integer
              conditions:
                description: >-
                  Ready, Valid, Active, Enforced, Guarded and EstimatesFresh, and others such as
                  Overloaded while they matter.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              heldUpNodes:
                description: How many nodes advertise more than that, because their pods request more.
                format: int64
                nullable: true
                type: integer
              matchedNodeList:
                description: The nodes that it selects, sorted, whether or not it governs them.
                items:
                  type: string
                type: array
              matchedNodes:
                description: The length of matchedNodeList.
                format: int64
                nullable: true
                type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              physical:
                description: The allocatable that the kubelets of the governed nodes report, in total.
                nullable: true
                properties:
                  cpu:
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  memory:
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                required:
                - cpu
                - memory
                type: object
            type: object
        title: NodeOvercommitConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: customnoderesources.node.katalyst.kubewharf.io
spec:
  group: node.katalyst.kubewharf.io
  names:
    kind: CustomNodeResource
    plural: customnoderesources
    shortNames:
    - kcnr
    singular: customnoderesource
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What a node's agent reports about it. It is named after the node.
        properties:
          spec:
            description: Facts about a node that its Node object has no place for.
            properties:
              nodeResourceProperties:
                items:
                  properties:
                    propertyName:
                      type: string
                    propertyQuantity:
                      nullable: true
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    propertyValues:
                      items:
                        type: string
                      nullable: true
                      type: array
                  required:
                  - propertyName
                  type: object
                nullable: true
                type: array
              taints:
                items:
                  description: >-
                    A taint for the pods of one Katalyst QoS level. Older agents leave out the
                    level.
                  properties:
                    effect:
                      nullable: true
                      type: string
                    key:
                      nullable: true
                      type: string
                    qosLevel:
                      nullable: true
                      type: string
                    timeAdded:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      nullable: true
                      type: string
                    value:
                      nullable: true
                      type: string
                  type: object
                nullable: true
                type: array
            type: object
          status:
            nullable: true
            properties:
              conditions:
                items:
                  properties:
                    lastHeartbeatTime:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      nullable: true
                      type: string
                    reason:
                      nullable: true
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                nullable: true
                type: array
              nodeMetricStatus:
                nullable: true
                properties:
                  groupMetric:
                    items:
                      properties:
                        QoSLevel:
                          type: string
                        genericUsage:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          nullable: true
                          type: object
                        numaUsage:
                          items:
                            properties:
                              numaId:
                                format: int64
                                type: integer
                              usage:
                                additionalProperties:
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                  x-kubernetes-int-or-string: true
                                type: object
                            required:
                            - numaId
                            - usage
                            type: object
                          nullable: true
                          type: array
                        podList:
                          items:
                            type: string
                          nullable: true
                          type: array
                      required:
                      - QoSLevel
                      type: object
                    nullable: true
                    type: array
                  nodeMetric:
                    nullable: true
                    properties:
                      genericUsage:
                        additionalProperties:
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        nullable: true
                        type: object
                      numaUsage:
                        items:
                          properties:
                            numaId:
                              format: int64
                              type: integer
                            usage:
                              additionalProperties:
                                pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                x-kubernetes-int-or-string: true
                              type: object
                          required:
                          - numaId
                          - usage
                          type: object
                        nullable: true
                        type: array
                    type: object
                  updateTime:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                required:
                - updateTime
                type: object
              resources:
                nullable: true
                properties:
                  allocatable:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    nullable: true
                    type: object
                  capacity:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    nullable: true
                    type: object
                  resourcePackages:
                    items:
                      properties:
                        allocatable:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          nullable: true
                          type: object
                        attributes:
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                            required:
                            - name
                            - value
                            type: object
                          nullable: true
                          type: array
                        packageName:
                          type: string
                      required:
                      - packageName
                      type: object
                    nullable: true
                    type: array
                    x-kubernetes-list-map-keys:
                    - packageName
                    x-kubernetes-list-type: map
                  resourcePools:
                    items:
                      properties:
                        attributes:
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                            required:
                            - name
                            - value
                            type: object
                          nullable: true
                          type: array
                        maxAllocatable:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          nullable: true
                          type: object
                        minAllocatable:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          nullable: true
                          type: object
                        poolName:
                          type: string
                      required:
                      - poolName
                      type: object
                    nullable: true
                    type: array
                    x-kubernetes-list-map-keys:
                    - poolName
                    x-kubernetes-list-type: map
                type: object
              topologyPolicy:
                default: none
                type: string
              topologyZone:
                items:
                  properties:
                    allocations:
                      items:
                        properties:
                          consumer:
                            type: string
                          requests:
                            additionalProperties:
                              pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                            nullable: true
                            type: object
                        required:
                        - consumer
                        type: object
                      nullable: true
                      type: array
                    attributes:
                      items:
                        properties:
                          name:
                            type: string
                          value:
                            type: string
                        required:
                        - name
                        - value
                        type: object
                      nullable: true
                      type: array
                    children:
                      description: The zones inside this one.
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      type: string
                    resources:
                      nullable: true
                      properties:
                        allocatable:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          nullable: true
                          type: object
                        capacity:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          nullable: true
                          type: object
                        resourcePackages:
                          items:
                            properties:
                              allocatable:
                                additionalProperties:
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                  x-kubernetes-int-or-string: true
                                nullable: true
                                type: object
                              attributes:
                                items:
                                  properties:
                                    name:
                                      type: string
                                    value:
                                      type: string
                                  required:
                                  - name
                                  - value
                                  type: object
                                nullable: true
                                type: array
                              packageName:
                                type: string
                            required:
                            - packageName
                            type: object
                          nullable: true
                          type: array
                          x-kubernetes-list-map-keys:
                          - packageName
                          x-kubernetes-list-type: map
                        resourcePools:
                          items:
                            properties:
                              attributes:
                                items:
                                  properties:
                                    name:
                                      type: string
                                    value:
                                      type: string
                                  required:
                                  - name
                                  - value
                                  type: object
                                nullable: true
                                type: array
                              maxAllocatable:
                                additionalProperties:
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                  x-kubernetes-int-or-string: true
                                nullable: true
                                type: object
                              minAllocatable:
                                additionalProperties:
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                  x-kubernetes-int-or-string: true
                                nullable: true
                                type: object
                              poolName:
                                type: string
                            required:
                            - poolName
                            type: object
                          nullable: true
                          type: array
                          x-kubernetes-list-map-keys:
                          - poolName
                          x-kubernetes-list-type: map
                      type: object
                    siblings:
                      items:
                        properties:
                          attributes:
                            items:
                              properties:
                                name:
                                  type: string
                                value:
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            nullable: true
                            type: array
                          name:
                            type: string
                          type:
                            type: string
                        required:
                        - name
                        - type
                        type: object
                      nullable: true
                      type: array
                    type:
                      description: Such as Socket, Numa, GPU or NIC.
                      type: string
                  required:
                  - name
                  - type
                  type: object
                nullable: true
                type: array
            type: object
        title: CustomNodeResource
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: katalystcustomconfigs.config.katalyst.kubewharf.io
spec:
  group: config.katalyst.kubewharf.io
  names:
    kind: KatalystCustomConfig
    plural: katalystcustomconfigs
    shortNames:
    - kcc
    singular: katalystcustomconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetType.group
      name: Group
      type: string
    - jsonPath: .spec.targetType.resource
      name: Resource
      type: string
    - jsonPath: .spec.targetType.version
      name: Version
      type: string
    - jsonPath: .status.invalidTargetConfigList
      name: Invalid
      type: string
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .status.conditions[?(@.type=="Valid")].reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Makes the objects of one kind, in every namespace, into configuration for nodes.
        properties:
          spec:
            description: Makes the objects of one kind, in every namespace, into configuration for nodes.
            properties:
              disableRevisionHistory:
                default: true
                description: Has no effect.
                type: boolean
              nodeLabelSelectorAllowedKeyList:
                description: >-
                  The label keys that a target's selector may use at each priority. Without it,
                  no target may have a selector.
                items:
                  properties:
                    keyList:
                      items:
                        type: string
                      type: array
                    priority:
                      format: int32
                      type: integer
                  required:
                  - keyList
                  - priority
                  type: object
                nullable: true
                type: array
              targetType:
                description: The kind, whose objects are called targets.
                properties:
                  group:
                    type: string
                  resource:
                    description: The plural name, such as agentconfigs.
                    type: string
                  version:
                    type: string
                required:
                - group
                - resource
                - version
                type: object
            required:
            - targetType
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: Valid.
                items:
                  properties:
                    lastTransitionTime:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      nullable: true
                      type: string
                    reason:
                      nullable: true
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                nullable: true
                type: array
              invalidTargetConfigList:
                description: The targets that are not valid, as namespace/name.
                items:
                  type: string
                nullable: true
                type: array
              observedGeneration:
                format: int64
                nullable: true
                type: integer
            type: object
        title: KatalystCustomConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: customnodeconfigs.config.katalyst.kubewharf.io
spec:
  group: config.katalyst.kubewharf.io
  names:
    kind: CustomNodeConfig
    plural: customnodeconfigs
    shortNames:
    - cnc
    singular: customnodeconfig
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Which target of each kind a node is to run. The controller keeps it, and names
          it after the node.
        properties:
          spec:
            type: object
          status:
            nullable: true
            properties:
              katalystCustomConfigList:
                description: At most one entry for each kind.
                items:
                  properties:
                    configName:
                      type: string
                    configNamespace:
                      type: string
                    configType:
                      properties:
                        group:
                          type: string
                        resource:
                          description: The plural name, such as agentconfigs.
                          type: string
                        version:
                          type: string
                      required:
                      - group
                      - resource
                      - version
                      type: object
                    hash:
                      type: string
                  required:
                  - configName
                  - configNamespace
                  - configType
                  - hash
                  type: object
                nullable: true
                type: array
              serviceProfileConfigList:
                description: Kept by another of Katalyst's controllers.
                items:
                  properties:
                    configName:
                      type: string
                    configNamespace:
                      type: string
                    configType:
                      properties:
                        group:
                          type: string
                        resource:
                          description: The plural name, such as agentconfigs.
                          type: string
                        version:
                          type: string
                      required:
                      - group
                      - resource
                      - version
                      type: object
                    hash:
                      type: string
                  required:
                  - configName
                  - configNamespace
                  - configType
                  - hash
                  type: object
                nullable: true
                type: array
            type: object
        title: CustomNodeConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: agentconfigs.config.plimsoll.dev
spec:
  group: config.plimsoll.dev
  names:
    kind: AgentConfig
    plural: agentconfigs
    singular: agentconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeLabelSelector
      name: Selector
      type: string
    - jsonPath: .status.targetNodes
      name: Nodes
      type: integer
    - jsonPath: .status.updatedTargetNodes
      name: Updated
      type: integer
    - jsonPath: .status.appliedNodes
      name: Applied
      type: integer
    - jsonPath: .status.failedNodes
      name: Failed
      type: integer
    - jsonPath: .status.currentHash
      name: Hash
      type: string
    - jsonPath: .status.conditions[?(@.type=="RolledOut")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Settings for the agents of all nodes, of a pool or of a few. They take effect
          with no restart.
        properties:
          spec:
            properties:
              config:
                description: Each field that is set overrides the agent's flag.
                properties:
                  estimator:
                    nullable: true
                    properties:
                      cpu:
                        nullable: true
                        properties:
                          assumedLoad:
                            description: "For target-load: the share of its request that a new pod is taken to use."
                            format: double
                            maximum: 1.0
                            minimum: 0.01
                            nullable: true
                            type: number
                          stallLimit:
                            description: Growth stops while tasks stall for more than this share of the time.
                            format: double
                            maximum: 1.0
                            minimum: 0.01
                            nullable: true
                            type: number
                          targetLoad:
                            description: "For target-load: the share of the node that should be in use."
                            format: double
                            maximum: 1.0
                            minimum: 0.01
                            nullable: true
                            type: number
                        type: object
                      memory:
                        nullable: true
                        properties:
                          assumedLoad:
                            description: "For target-load: the share of its request that a new pod is taken to use."
                            format: double
                            maximum: 1.0
                            minimum: 0.01
                            nullable: true
                            type: number
                          stallLimit:
                            description: Growth stops while tasks stall for more than this share of the time.
                            format: double
                            maximum: 1.0
                            minimum: 0.01
                            nullable: true
                            type: number
                          targetLoad:
                            description: "For target-load: the share of the node that should be in use."
                            format: double
                            maximum: 1.0
                            minimum: 0.01
                            nullable: true
                            type: number
                        type: object
                      method:
                        description: How the node's safe ratio is found. Write "off" in quotes.
                        enum:
                        - peak
                        - target-load
                        - "off"
                        nullable: true
                        type: string
                      sampleInterval:
                        description: How often usage is read.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            write a duration of at least 1s in h, m, s and ms of up to four digits each,
                            such as 1h30m
                          rule: self.matches('^([0-9]{1,4}(ms|s|m|h))+$') && duration(self) >= duration('1s')
                      stopOnOomKill:
                        description: Whether an OOM kill stops growth.
                        nullable: true
                        type: boolean
                      warmUp:
                        description: How long a new pod counts at its full request.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: write a duration in h, m, s and ms of up to four digits each, such as 1h30m
                          rule: self.matches('^([0-9]{1,4}(ms|s|m|h))+$') && duration(self) >= duration('0ns')
                    type: object
                  report:
                    nullable: true
                    properties:
                      deviceZones:
                        additionalProperties:
                          type: string
                        description: "Gives each device of a resource a zone of that type, such as nvidia.com/gpu: GPU."
                        nullable: true
                        type: object
                      disableReporters:
                        description: Built-in reporters to turn off.
                        items:
                          enum:
                          - system
                          - kubelet
                          - overcommit
                          type: string
                        nullable: true
                        type: array
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels to put on the report.
                        nullable: true
                        type: object
                      numaSiblingDistance:
                        description: >-
                          The greatest distance at which a NUMA node's nearest neighbours count as its
                          siblings.
                        format: uint32
                        maximum: 255.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      pluginGrace:
                        description: How long the report of a plugin or a kubelet that has gone is kept.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: write a duration in h, m, s and ms of up to four digits each, such as 1h30m
                          rule: self.matches('^([0-9]{1,4}(ms|s|m|h))+$') && duration(self) >= duration('0ns')
                      pluginPollInterval:
                        description: How often each plugin is asked for its report.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            write a duration of at least 100ms in h, m, s and ms of up to four digits each,
                            such as 1h30m
                          rule: self.matches('^([0-9]{1,4}(ms|s|m|h))+$') && duration(self) >= duration('100ms')
                    type: object
                  topology:
                    nullable: true
                    properties:
                      excludeResources:
                        description: Resources to leave out of every zone.
                        items:
                          type: string
                        nullable: true
                        type: array
                      rescanInterval:
                        description: How often to look again when nothing has signalled a change.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            write a duration of at least 100ms in h, m, s and ms of up to four digits each,
                            such as 1h30m
                          rule: self.matches('^([0-9]{1,4}(ms|s|m|h))+$') && duration(self) >= duration('100ms')
                    type: object
                type: object
              ephemeralSelector:
                description: Overrides every other target on a few nodes, for a while.
                nullable: true
                properties:
                  lastDuration:
                    description: >-
                      The controller deletes the target this long after its creation, such as 90m or
                      24h.
                    maxLength: 64
                    nullable: true
                    type: string
                  nodeNames:
                    items:
                      type: string
                    nullable: true
                    type: array
                type: object
              nodeLabelSelector:
                description: |-
                  Selects nodes as kubectl -l does, such as "pool in (batch,ci)". With neither this nor nodeNames, the target is
                  for every node.
                maxLength: 4096
                nullable: true
                type: string
              paused:
                description: Gives the current content to no further node.
                nullable: true
                type: boolean
              priority:
                description: Among selectors that match a node, the highest wins.
                format: int32
                nullable: true
                type: integer
              revisionHistoryLimit:
                description: How many revisions to keep beside those that nodes may need. The default is 3.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              updateStrategy:
                nullable: true
                properties:
                  rollingUpdate:
                    nullable: true
                    properties:
                      canary:
                        description: "How many nodes get new content: a number, or a percentage that is rounded down. Without it, all do."
                        minimum: 0.0
                        nullable: true
                        pattern: ^(100|[1-9]?[0-9])%$
                        x-kubernetes-int-or-string: true
                    type: object
                  type:
                    enum:
                    - RollingUpdate
                    nullable: true
                    type: string
                type: object
            required:
            - config
            type: object
            x-kubernetes-validations:
            - message: set nodeLabelSelector or ephemeralSelector.nodeNames, not both
              rule: "!(has(self.nodeLabelSelector) && self.nodeLabelSelector != '') || !(has(self.ephemeralSelector) && has(self.ephemeralSelector.nodeNames) && size(self.ephemeralSelector.nodeNames) > 0)"
            - message: set ephemeralSelector.nodeNames and lastDuration together, or neither
              rule: >-
                (has(self.ephemeralSelector) && has(self.ephemeralSelector.nodeNames) &&
                size(self.ephemeralSelector.nodeNames) > 0) == (has(self.ephemeralSelector) &&
                has(self.ephemeralSelector.lastDuration))
            - message: write lastDuration in h, m and s, such as 24h or 1h30m
              rule: "!(has(self.ephemeralSelector) && has(self.ephemeralSelector.lastDuration)) || self.ephemeralSelector.lastDuration.matches('^[+]?([0-9.]+(ns|us|µs|μs|ms|s|m|h))+$')"
            - message: >-
                write nodeLabelSelector as for kubectl -l, such as "pool in
                (batch,ci),tier!=gold"
              rule: "!(has(self.nodeLabelSelector) && self.nodeLabelSelector != '') || self.nodeLabelSelector.matches(r'^(\\s*|\\s*(!\\s*[\\w./-]+|[\\w./-]+(\\s*(==?|!=|<|>)\\s*[\\w.-]*\\s*|\\s+(not)?in\\s*\\(\\s*[\\w.-]*\\s*(,\\s*[\\w.-]*\\s*)*\\))?)\\s*(,\\s*(!\\s*[\\w./-]+|[\\w./-]+(\\s*(==?|!=|<|>)\\s*[\\w.-]*\\s*|\\s+(not)?in\\s*\\(\\s*[\\w.-]*\\s*(,\\s*[\\w.-]*\\s*)*\\))?)\\s*)*)$')"
          status:
            nullable: true
            properties:
              appliedNodes:
                description: How many nodes report that they run it.
                format: int32
                nullable: true
                type: integer
              canaryNodes:
                description: How many of them the canary lets have the current content.
                format: int32
                nullable: true
                type: integer
              conditions:
                description: Valid, RolledOut and Applied.
                items:
                  properties:
                    lastTransitionTime:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      nullable: true
                      type: string
                    reason:
                      nullable: true
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                nullable: true
                type: array
              currentHash:
                description: The hash of spec.config.
                nullable: true
                type: string
              failedNodes:
                description: How many nodes report that they cannot.
                format: int32
                nullable: true
                type: integer
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              targetNodes:
                description: The nodes that it selects and that no higher target serves.
                format: int32
                nullable: true
                type: integer
              updatedNodes:
                description: How many of all nodes are pointed at it.
                format: int32
                nullable: true
                type: integer
              updatedTargetNodes:
                description: How many of them are pointed at the current content.
                format: int32
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: AgentConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: configrevisions.config.plimsoll.dev
spec:
  group: config.plimsoll.dev
  names:
    kind: ConfigRevision
    plural: configrevisions
    singular: configrevision
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetType.resource
      name: Resource
      type: string
    - jsonPath: .spec.targetNamespace
      name: Namespace
      type: string
    - jsonPath: .spec.targetName
      name: Target
      type: string
    - jsonPath: .spec.revision
      name: Revision
      type: integer
    - jsonPath: .spec.stable
      name: Stable
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The content that a target has or had. The controller keeps it for canaries and
          rollbacks.
        properties:
          spec:
            description: This is a stored format, whose version is that of the API.
            properties:
              content:
                description: JSON text with the target's spec.config under "config".
                type: string
              hash:
                type: string
              revision:
                description: Counts up for each target. Content that returns gets a new number.
                format: int64
                type: integer
              stable:
                description: Whether it was let out to every node.
                type: boolean
              targetName:
                type: string
              targetNamespace:
                type: string
              targetType:
                properties:
                  group:
                    type: string
                  resource:
                    description: The plural name, such as agentconfigs.
                    type: string
                  version:
                    type: string
                required:
                - group
                - resource
                - version
                type: object
            required:
            - content
            - hash
            - revision
            - stable
            - targetName
            - targetNamespace
            - targetType
            type: object
        required:
        - spec
        title: ConfigRevision
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: profileshards.estimate.plimsoll.dev
spec:
  group: estimate.plimsoll.dev
  names:
    kind: ProfileShard
    plural: profileshards
    singular: profileshard
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A share of the workloads' profiles. The controller keeps them, and plimsoll
          profile shows them.
        properties:
          spec:
            properties:
              content:
                default: ""
                description: JSON text with a version, the profiles by workload, and the margins by pool.
                type: string
            type: object
        required:
        - spec
        title: ProfileShard
        type: object
    served: true
    storage: true
