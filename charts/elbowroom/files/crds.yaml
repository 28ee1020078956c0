apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podranges.elbowroom.dev
spec:
  group: elbowroom.dev
  scope: Cluster
  names:
    kind: PodRange
    listKind: PodRangeList
    plural: podranges
    singular: podrange
    categories:
    - elbowroom
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: IPv4
      type: string
      jsonPath: .spec.ipv4.cidr
    - name: IPv6
      type: string
      jsonPath: .spec.ipv6.cidr
    - name: Block
      type: string
      jsonPath: .status.blockSize
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
    - name: Free
      type: integer
      jsonPath: .status.freeBlocks
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Warning
      type: string
      jsonPath: .status.conditions[?(@.type=="Warning")].reason
      priority: 1
    schema:
      openAPIV3Schema:
        description: A range of pod addresses, from which each new node takes one block as its podCIDR.
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              ipv4:
                type: object
                properties:
                  cidr:
                    type: string
                    description: The addresses. Cannot be changed.
                    maxLength: 64
                    x-kubernetes-validations:
                    - rule: isCIDR(self)
                      message: is not a CIDR such as 10.3.0.0/20
                    - rule: '!isCIDR(self) || cidr(self).ip().family() == 4'
                      message: must be IPv4
                    - rule: '!isCIDR(self) || cidr(self) in [cidr(self).masked()]'
                      message: 'has host bits set: give the first address of the range'
                    - rule: self == oldSelf
                      message: 'cannot be changed: add another PodRange, and delete this one'
                    - rule: '!isCIDR(self) || cidr(self).ip().family() != 4 || cidr(self).prefixLength()
                        <= 30'
                      message: is smaller than the smallest block, /30
                  nodeMaskSize:
                    type: integer
                    format: int64
                    description: The prefix length of each node's block. If absent, each node gets the
                      smallest block with twice its pod capacity. A change affects only later blocks.
                    minimum: 1
                    maximum: 30
                required:
                - cidr
                description: The IPv4 addresses to cut up.
                x-kubernetes-validations:
                - rule: '!has(self.nodeMaskSize) || !isCIDR(self.cidr) || self.nodeMaskSize >= cidr(self.cidr).prefixLength()'
                  message: 'does not fit: a node''s block cannot be larger than the range'
                  fieldPath: .nodeMaskSize
              ipv6:
                type: object
                properties:
                  cidr:
                    type: string
                    description: The addresses. Cannot be changed.
                    maxLength: 64
                    x-kubernetes-validations:
                    - rule: isCIDR(self)
                      message: is not a CIDR such as fd00:3::/48
                    - rule: '!isCIDR(self) || cidr(self).ip().family() == 6'
                      message: must be IPv6
                    - rule: '!isCIDR(self) || cidr(self) in [cidr(self).masked()]'
                      message: 'has host bits set: give the first address of the range'
                    - rule: self == oldSelf
                      message: 'cannot be changed: add another PodRange, and delete this one'
                  nodeMaskSize:
                    type: integer
                    format: int64
                    description: The prefix length of each node's block; 64 if absent. A change affects
                      only later blocks.
                    minimum: 1
                    maximum: 126
                required:
                - cidr
                description: The IPv6 addresses to cut up.
                x-kubernetes-validations:
                - rule: '!has(self.nodeMaskSize) || !isCIDR(self.cidr) || self.nodeMaskSize >= cidr(self.cidr).prefixLength()'
                  message: 'does not fit: a node''s block cannot be larger than the range'
                  fieldPath: .nodeMaskSize
                - rule: has(self.nodeMaskSize) || !isCIDR(self.cidr) || cidr(self.cidr).prefixLength()
                    <= 64
                  message: is needed, because the default /64 is larger than the range
                  fieldPath: .nodeMaskSize
              nodeSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                    description: Labels that must all be set.
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                          description: The label to test.
                        operator:
                          type: string
                          description: How to test it.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                        values:
                          type: array
                          items:
                            type: string
                          description: The values for In and NotIn.
                      required:
                      - key
                      - operator
                    description: Requirements that must all hold.
                    maxItems: 64
                    x-kubernetes-validations:
                    - rule: self.all(e, (e.operator in ['In', 'NotIn']) == (has(e.values) && size(e.values)
                        > 0))
                      message: In and NotIn need values; Exists and DoesNotExist take none
                description: The nodes that may take a block. If absent, all nodes.
              disabled:
                type: boolean
                description: If true, the range gives no more blocks.
              allowDespite:
                type: array
                items:
                  type: string
                  enum:
                  - AnotherAllocator
                  - OutsideFlannelNetwork
                  - ServiceRangeUnknown
                description: Hazards in spite of which the range gives blocks. A block cannot be taken
                  back.
                x-kubernetes-list-type: set
            description: The addresses, and who gets them.
            x-kubernetes-validations:
            - rule: has(self.ipv4) || has(self.ipv6)
              message: needs ipv4, ipv6 or both
            - rule: has(self.ipv4) == has(oldSelf.ipv4)
              message: 'cannot be added or removed: add another PodRange, and delete this one'
              fieldPath: .ipv4
            - rule: has(self.ipv6) == has(oldSelf.ipv6)
              message: 'cannot be added or removed: add another PodRange, and delete this one'
              fieldPath: .ipv6
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The generation that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      description: What the condition is about.
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      description: Whether it holds.
                    reason:
                      type: string
                      description: A stable word for programs.
                    message:
                      type: string
                      description: The cause and the next step.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      format: int64
                      description: The generation that was judged.
                  required:
                  - type
                  - status
                description: Ready, and anything else that needs attention.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              nodes:
                type: integer
                format: int64
                description: The nodes that hold a block of this range.
              freeBlocks:
                type: integer
                format: int64
                description: The blocks of blockSize that the range can still give.
              blockSize:
                type: string
                description: The size of block that freeBlocks counts.
              operatorNamespace:
                type: string
                description: The namespace of the operator that wrote this status, which the commands
                  then trust.
            description: How much is used, and what is left.
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: diskpools.elbowroom.dev
spec:
  group: elbowroom.dev
  scope: Cluster
  names:
    kind: DiskPool
    listKind: DiskPoolList
    plural: diskpools
    singular: diskpool
    categories:
    - elbowroom
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
    - name: Size
      type: string
      jsonPath: .status.size
    - name: Free
      type: string
      jsonPath: .status.free
    - name: Largest-Free
      type: string
      jsonPath: .status.largestFree
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Local disk space that a StorageClass of provisioner lvm.elbowroom.dev draws on.
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              volumeGroups:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      description: The LVM volume group's name on the node.
                      pattern: ^[A-Za-z0-9+_.][A-Za-z0-9+_.-]*$
                      maxLength: 127
                    nodeSelector:
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                          description: Labels that must all be set.
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            properties:
                              key:
                                type: string
                                description: The label to test.
                              operator:
                                type: string
                                description: How to test it.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                              values:
                                type: array
                                items:
                                  type: string
                                description: The values for In and NotIn.
                            required:
                            - key
                            - operator
                          description: Requirements that must all hold.
                          maxItems: 64
                          x-kubernetes-validations:
                          - rule: self.all(e, (e.operator in ['In', 'NotIn']) == (has(e.values) && size(e.values)
                              > 0))
                            message: In and NotIn need values; Exists and DoesNotExist take none
                      description: The nodes that use this group. If absent, all nodes.
                    devices:
                      type: object
                      properties:
                        paths:
                          type: array
                          items:
                            type: string
                            description: A path or a shell pattern.
                            pattern: ^/dev/.
                            maxLength: 256
                          description: Such as /dev/disk/by-id/nvme-*. Only empty disks are taken.
                          minItems: 1
                          maxItems: 64
                      required:
                      - paths
                      description: The disks to build and extend the group from. Needs a nodeSelector.
                  required:
                  - name
                  description: A volume group.
                  x-kubernetes-validations:
                  - rule: '!has(self.devices) || has(self.nodeSelector)'
                    message: 'needs a nodeSelector, because disks are taken: {} selects every node'
                    fieldPath: .devices
                description: A node uses the first entry that selects it.
                minItems: 1
                maxItems: 64
              reserve:
                x-kubernetes-int-or-string: true
                description: Space that is kept free on each node, such as 10Gi.
                maxLength: 32
                x-kubernetes-validations:
                - rule: 'type(self) == int ? self >= 0 : isQuantity(self) && !quantity(self).isLessThan(quantity(''0''))'
                  message: must be a size such as 10Gi
              thin:
                type: object
                properties:
                  pool:
                    type: string
                    description: The thin pool's name in the group.
                    pattern: ^[A-Za-z0-9+_.][A-Za-z0-9+_.-]*$
                    maxLength: 100
                  overcommit:
                    type: number
                    description: Volumes may add up to this many times the pool's size.
                    minimum: 1
                    maximum: 1000
                  sizePercent:
                    type: integer
                    format: int64
                    description: The share of the group for a pool that the agent makes.
                    minimum: 1
                    maximum: 100
                required:
                - pool
                description: Thin volumes, which allow snapshots and clones.
              stripes:
                type: object
                properties:
                  count:
                    type: integer
                    format: int64
                    description: The disks that each volume is spread over.
                    minimum: 2
                    maximum: 64
                  size:
                    type: string
                    description: What goes to one disk in turn.
                    enum:
                    - 4Ki
                    - 8Ki
                    - 16Ki
                    - 32Ki
                    - 64Ki
                    - 128Ki
                    - 256Ki
                    - 512Ki
                    - 1Mi
                required:
                - count
                description: Striped volumes.
              raid1:
                type: object
                properties:
                  copies:
                    type: integer
                    format: int64
                    description: Each is on a disk of its own.
                    minimum: 2
                    maximum: 8
                description: Mirrored volumes.
            required:
            - volumeGroups
            description: Where the pool's space is.
            x-kubernetes-validations:
            - rule: '[has(self.thin), has(self.stripes), has(self.raid1)].filter(x, x).size() <= 1'
              message: set at most one of thin, stripes and raid1
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The generation that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      description: What the condition is about.
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      description: Whether it holds.
                    reason:
                      type: string
                      description: A stable word for programs.
                    message:
                      type: string
                      description: The cause and the next step.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      format: int64
                      description: The generation that was judged.
                  required:
                  - type
                  - status
                description: Ready, and anything else that needs attention.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              nodes:
                type: integer
                format: int64
                description: The nodes on which the pool has a volume group.
              size:
                type: string
                description: All those groups together, rounded for reading.
              free:
                type: string
                description: What is neither used, promised nor reserved, rounded down.
              largestFree:
                type: string
                description: The most that one node has free, rounded down.
              operatorNamespace:
                type: string
                description: The namespace of the operator that wrote this status, which the commands
                  then trust.
            description: How much there is, and what is left.
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: diskvolumes.elbowroom.dev
spec:
  group: elbowroom.dev
  scope: Cluster
  names:
    kind: DiskVolume
    listKind: DiskVolumeList
    plural: diskvolumes
    singular: diskvolume
    categories:
    - elbowroom
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Node
      type: string
      jsonPath: .spec.node
    - name: Pool
      type: string
      jsonPath: .spec.pool
    - name: Size
      type: string
      jsonPath: .status.capacity
    - name: Namespace
      type: string
      jsonPath: .spec.claim.namespace
    - name: Claim
      type: string
      jsonPath: .spec.claim.name
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Group
      type: string
      jsonPath: .spec.volumeGroup
      priority: 1
    schema:
      openAPIV3Schema:
        description: The record of one logical volume, written by Elbowroom. Deleting it deletes no data.
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              node:
                type: string
                description: The node that has the logical volume. Empty until the operator confirms the
                  create.
                maxLength: 253
                x-kubernetes-validations:
                - rule: oldSelf == '' || self == oldSelf
                  message: cannot be changed
              pool:
                type: string
                description: The DiskPool that it came from.
              volumeGroup:
                type: string
                description: The LVM volume group.
                maxLength: 127
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed
              size:
                type: integer
                format: int64
                description: The bytes that are promised to it.
                minimum: 0
              claim:
                type: object
                properties:
                  namespace:
                    type: string
                    description: The claim's namespace.
                  name:
                    type: string
                    description: The claim's name.
                  uid:
                    type: string
                    description: The claim's UID.
                required:
                - namespace
                - name
                description: The claim that it was made for.
              provisioned:
                type: boolean
                description: It has been handed to its user, so if it goes missing it is not made again.
              removal:
                type: string
                enum:
                - Always
                - IfUnused
                description: The operator's order to wipe and remove the logical volume.
              leftover:
                type: string
                description: The name of a volume that a silent agent may have made before its claim went
                  elsewhere. The node takes no new volume until the agent has cleared it away.
                maxLength: 127
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed
              layout:
                type: object
                properties:
                  thinPool:
                    type: string
                    description: The thin pool, for a thin volume.
                  stripes:
                    type: integer
                    format: int64
                    description: The disks that it is spread over.
                    minimum: 1
                  stripeSize:
                    type: integer
                    format: int64
                    description: The bytes that go to one disk in turn.
                  copies:
                    type: integer
                    format: int64
                    description: More than one for RAID1.
                    minimum: 1
                description: How to make it. If absent, thick and linear.
              source:
                type: string
                description: The volume that it is a copy of.
                maxLength: 253
              snapshot:
                type: boolean
                description: It is a read-only copy, and is never mounted.
              adopt:
                type: object
                properties:
                  logicalVolume:
                    type: string
                    description: Its name in LVM, which stays.
                    maxLength: 127
                  volumeMode:
                    type: string
                    description: Filesystem or Block.
                  undo:
                    type: boolean
                    description: The order to take our tags off it again.
                required:
                - logicalVolume
                description: It existed before, and is taken over.
              watchedSize:
                type: integer
                format: int64
                description: 'Set while its claim grows by itself: the size that the claim has reached.'
              transfer:
                type: object
                properties:
                  move:
                    type: string
                    description: The VolumeMove's UID.
                    maxLength: 63
                  role:
                    type: string
                    enum:
                    - Source
                    - Target
                    description: Whether this volume is read or written.
                  peer:
                    type: string
                    description: The DiskVolume at the other end.
                    maxLength: 253
                  peerCertificate:
                    type: string
                    description: The only certificate that is accepted, from the peer's status.
                    maxLength: 4096
                  peerAddress:
                    type: string
                    description: 'For a source: the address in the target''s status.'
                    maxLength: 64
                  final:
                    type: boolean
                    description: 'For a source: refuse new mounts, and send the last changes once it is
                      closed. Only removing the transfer undoes this.'
                  maxBytesPerSecond:
                    type: integer
                    format: int64
                    description: 'For a source: the most that it sends. 0 is no limit.'
                    minimum: 0
                required:
                - move
                - role
                - peer
                description: Set while a VolumeMove copies it.
              persistentVolume:
                type: string
                description: Its PersistentVolume, if that has another name, as after a move.
                maxLength: 253
              ioLimits:
                type: object
                properties:
                  readIops:
                    type: integer
                    format: int64
                    description: Reads per second. 0 is no limit.
                    minimum: 0
                  writeIops:
                    type: integer
                    format: int64
                    description: Writes per second. 0 is no limit.
                    minimum: 0
                  readBytesPerSecond:
                    type: integer
                    format: int64
                    description: Bytes read. 0 is no limit.
                    minimum: 0
                  writeBytesPerSecond:
                    type: integer
                    format: int64
                    description: Bytes written. 0 is no limit.
                    minimum: 0
                description: From its StorageClass and VolumeAttributesClass. If absent, the LV keeps
                  its own.
            required:
            - node
            - pool
            - volumeGroup
            - size
            description: What the operator asks of the node's agent.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The generation that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      description: What the condition is about.
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      description: Whether it holds.
                    reason:
                      type: string
                      description: A stable word for programs.
                    message:
                      type: string
                      description: The cause and the next step.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      format: int64
                      description: The generation that was judged.
                  required:
                  - type
                  - status
                description: Ready, and anything else that needs attention.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              phase:
                type: string
                enum:
                - Failed
                - Lost
                - Pending
                - Ready
                - Removed
                - Removing
                description: Where the agent has got to.
              size:
                type: integer
                format: int64
                description: The logical volume's size in bytes.
              capacity:
                type: string
                description: The same, rounded for reading.
              usedPercent:
                type: integer
                format: int64
                description: How full its file system is, if spec.watchedSize asks.
              made:
                type: string
                format: date-time
                description: When a snapshot was taken.
              transfer:
                type: object
                properties:
                  move:
                    type: string
                    description: The VolumeMove's UID.
                  phase:
                    type: string
                    enum:
                    - Copying
                    - Done
                    - Failed
                    - Finishing
                    - Sealed
                    - Synced
                    - Waiting
                    description: Where the agent has got to.
                  message:
                    type: string
                    description: Why it waits, or why it failed.
                  stalledSince:
                    type: string
                    format: date-time
                    description: Set while the source retries after an error.
                  certificate:
                    type: string
                    description: For this transfer alone. Its key is only in the agent's memory.
                  address:
                    type: string
                    description: 'For a target: the IP address and port of its agent.'
                  copiedBytes:
                    type: integer
                    format: int64
                    description: 'For a source: the bytes that have been copied.'
                  totalBytes:
                    type: integer
                    format: int64
                    description: The same, with those that are known to remain.
                  bytesPerSecond:
                    type: integer
                    format: int64
                    description: 'For a source: the speed of its first pass.'
                  stopSeconds:
                    type: integer
                    format: int64
                    description: 'For a source that is Synced: an estimate of the final pass.'
                  seal:
                    type: string
                    description: A source gets a random value when it begins to refuse mounts. A target
                      shows the same value once it is a verified copy of the closed source.
                required:
                - move
                description: The answer to spec.transfer.
            description: What the agent found.
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
    selectableFields:
    - jsonPath: .spec.node
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodestorages.elbowroom.dev
spec:
  group: elbowroom.dev
  scope: Cluster
  names:
    kind: NodeStorage
    listKind: NodeStorageList
    plural: nodestorages
    singular: nodestorage
    categories:
    - elbowroom
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Size
      type: string
      jsonPath: .status.size
    - name: Free
      type: string
      jsonPath: .status.free
    - name: Degraded
      type: string
      jsonPath: .status.conditions[?(@.type=="Degraded")].status
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: One node's volume groups and pools, written by Elbowroom. It has the node's name.
        type: object
        properties:
          metadata:
            type: object
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The generation that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      description: What the condition is about.
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      description: Whether it holds.
                    reason:
                      type: string
                      description: A stable word for programs.
                    message:
                      type: string
                      description: The cause and the next step.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      format: int64
                      description: The generation that was judged.
                  required:
                  - type
                  - status
                description: Ready, and anything else that needs attention.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              volumeGroups:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      description: The volume group's name.
                    size:
                      type: integer
                      format: int64
                      description: Its size in bytes.
                    free:
                      type: integer
                      format: int64
                      description: The bytes that no logical volume has.
                    extentSize:
                      type: integer
                      format: int64
                      description: Volumes are multiples of this many bytes.
                      minimum: 1
                    volumes:
                      type: object
                      additionalProperties:
                        type: integer
                        format: int64
                      description: The size of each of our logical volumes.
                    placements:
                      type: object
                      additionalProperties:
                        type: object
                        properties:
                          layout:
                            type: object
                            properties:
                              thinPool:
                                type: string
                                description: The thin pool, for a thin volume.
                              stripes:
                                type: integer
                                format: int64
                                description: The disks that it is spread over.
                                minimum: 1
                              stripeSize:
                                type: integer
                                format: int64
                                description: The bytes that go to one disk in turn.
                              copies:
                                type: integer
                                format: int64
                                description: More than one for RAID1.
                                minimum: 1
                            description: How it was made.
                          disks:
                            type: array
                            items:
                              type: string
                            description: Where each stripe or copy ends, and would grow.
                        required:
                        - layout
                      description: Those of them that are thin, striped or mirrored.
                    disks:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                            description: The device, or for a missing disk its UUID.
                          size:
                            type: integer
                            format: int64
                            description: The bytes that it adds to the group.
                          free:
                            type: integer
                            format: int64
                            description: The bytes that a new volume may take.
                          uuid:
                            type: string
                            description: LVM's name for it.
                          missing:
                            type: boolean
                            description: LVM cannot find it, or has marked it as lost.
                        required:
                        - name
                        - size
                        - free
                      description: Its physical volumes.
                    thinPools:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                            description: The thin pool's name.
                          size:
                            type: integer
                            format: int64
                            description: The bytes that it has for data.
                          virtualSize:
                            type: integer
                            format: int64
                            description: The sizes of all its volumes and snapshots together.
                          dataUsed:
                            type: integer
                            format: int64
                            description: Written bytes. Absent while it is inactive.
                          metadataSize:
                            type: integer
                            format: int64
                            description: The bytes that it has for metadata.
                          metadataUsed:
                            type: integer
                            format: int64
                            description: The used ones of those.
                          fault:
                            type: string
                            description: Why it cannot be used, other than being full.
                        required:
                        - name
                        - size
                      description: Its thin pools.
                  required:
                  - name
                  - size
                  - free
                  - extentSize
                description: What the agent finds in LVM.
              orphans:
                type: array
                items:
                  type: string
                description: Our logical volumes that have no DiskVolume. They are kept.
              pools:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      description: The DiskPool.
                    volumeGroup:
                      type: string
                      description: The volume group that it uses on this node.
                    size:
                      type: integer
                      format: int64
                      description: The bytes that its volumes could add up to.
                    free:
                      type: integer
                      format: int64
                      description: The bytes that are neither used, promised nor reserved.
                    obstacle:
                      type: string
                      description: Why it takes no new volume here.
                  required:
                  - name
                  - volumeGroup
                  - size
                  - free
                description: The node's pools, as the operator counts them.
              size:
                type: string
                description: All the node's pools together, rounded for reading.
              free:
                type: string
                description: What is free in them, rounded down.
              skippedDisks:
                type: array
                items:
                  type: object
                  properties:
                    path:
                      type: string
                      description: What a DiskPool's devices.paths matched.
                    volumeGroup:
                      type: string
                      description: The group that it would have joined.
                    reason:
                      type: string
                      description: Why it was not taken.
                  required:
                  - path
                  - volumeGroup
                  - reason
                description: Disks that `devices` did not take.
              unmanaged:
                type: array
                items:
                  type: object
                  properties:
                    volumeGroup:
                      type: string
                      description: Its group.
                    name:
                      type: string
                      description: Its name in LVM.
                    size:
                      type: integer
                      format: int64
                      description: Its size in bytes.
                    thinPool:
                      type: string
                      description: Its thin pool, if it is thin.
                    tags:
                      type: array
                      items:
                        type: string
                      description: Those of its tags that Elbowroom set.
                  required:
                  - volumeGroup
                  - name
                  - size
                description: Logical volumes without a DiskVolume, which can be adopted.
              replacement:
                type: object
                properties:
                  id:
                    type: string
                    description: The request that this answers.
                  phase:
                    type: string
                    enum:
                    - Done
                    - Failed
                    - Working
                    description: Where the agent has got to.
                  message:
                    type: string
                    description: The step, or the cause and what to do.
                required:
                - id
                - phase
                - message
                description: The last replacement of a disk.
              movesEnabled:
                type: boolean
                description: The agent sends and receives moved volumes.
            description: The node's disks.
          spec:
            type: object
            properties:
              replace:
                type: object
                properties:
                  id:
                    type: string
                    description: New for each request.
                    maxLength: 64
                  volumeGroup:
                    type: string
                    description: The group.
                    maxLength: 127
                  old:
                    type: string
                    description: The UUID of the disk that leaves.
                    maxLength: 64
                  new:
                    type: string
                    description: The device that takes its place.
                    pattern: ^/dev/.
                    maxLength: 256
                required:
                - id
                - volumeGroup
                - old
                - new
                description: Set by `elbowroom disks replace`.
            description: What the agent is asked to do.
          apiVersion:
            type: string
          kind:
            type: string
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumemoves.elbowroom.dev
spec:
  group: elbowroom.dev
  scope: Cluster
  names:
    kind: VolumeMove
    listKind: VolumeMoveList
    plural: volumemoves
    singular: volumemove
    categories:
    - elbowroom
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Namespace
      type: string
      jsonPath: .spec.namespace
    - name: Claims
      type: string
      jsonPath: .spec.claims
    - name: From
      type: string
      jsonPath: .status.fromNode
    - name: To
      type: string
      jsonPath: .status.toNode
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Copied
      type: integer
      jsonPath: .status.copiedBytes
      priority: 1
    - name: Total
      type: integer
      jsonPath: .status.totalBytes
      priority: 1
    schema:
      openAPIV3Schema:
        description: Moves local volumes to another node. Deleting it before the switch cancels it.
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              namespace:
                type: string
                description: The claims' namespace.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed
              claims:
                type: array
                items:
                  type: string
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                description: The PVCs to move. They move together, with every other PVC of ours that their
                  pods use.
                minItems: 1
                maxItems: 64
                x-kubernetes-list-type: set
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed
              toNode:
                type: string
                description: 'The target. Default: the best node that can also run the pods.'
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed
              maxBytesPerSecond:
                x-kubernetes-int-or-string: true
                description: 'The most that the move sends, such as 200Mi. It can be changed during the
                  move. Default: the operator''s --move-bytes-per-second.'
                maxLength: 32
                x-kubernetes-validations:
                - rule: 'type(self) == int ? self > 0 : isQuantity(self) && quantity(self).compareTo(quantity(''0''))
                    > 0'
                  message: must be a size such as 200Mi
              candidateNodes:
                type: array
                items:
                  type: string
                description: 'Without toNode: the only nodes that may be chosen. It can be changed until
                  the move starts.'
                maxItems: 5000
            required:
            - namespace
            - claims
            description: What to move, and where to.
            x-kubernetes-validations:
            - rule: has(self.toNode) == has(oldSelf.toNode)
              message: cannot be changed
              fieldPath: .toNode
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The generation that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      description: What the condition is about.
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      description: Whether it holds.
                    reason:
                      type: string
                      description: A stable word for programs.
                    message:
                      type: string
                      description: The cause and the next step.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      format: int64
                      description: The generation that was judged.
                  required:
                  - type
                  - status
                description: Ready, and anything else that needs attention.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              phase:
                type: string
                enum:
                - Copying
                - Failed
                - Pending
                - Succeeded
                - Switching
                description: Where the move has got to.
              stage:
                type: string
                enum:
                - Cleaning
                - Copying
                - Releasing
                - Reserving
                - RollingBack
                - Stopping
                - Switching
                description: The step from which the operator resumes.
              fromNode:
                type: string
                description: The source node.
              toNode:
                type: string
                description: The target node.
              copiedBytes:
                type: integer
                format: int64
                description: The bytes that have been copied.
              totalBytes:
                type: integer
                format: int64
                description: The same, with those that are known to remain.
              volumes:
                type: array
                items:
                  type: object
                  properties:
                    claim:
                      type: string
                      description: The PVC's name.
                    persistentVolume:
                      type: string
                      description: The PV's name, which stays.
                    source:
                      type: string
                      description: The DiskVolume that is copied, and then removed.
                    sourceGroup:
                      type: string
                      description: Its volume group.
                    target:
                      type: string
                      description: The DiskVolume that replaces it.
                    targetGroup:
                      type: string
                      description: Its volume group.
                    pool:
                      type: string
                      description: The DiskPool.
                    size:
                      type: integer
                      format: int64
                      description: The source's size in bytes.
                    manifest:
                      type: string
                      description: 'During the switch: the old PV as JSON, from which the new one is made.'
                  required:
                  - claim
                  - persistentVolume
                  - source
                  - sourceGroup
                  - target
                  - targetGroup
                  - pool
                  - size
                description: Each volume that moves.
              stopTime:
                type: string
                format: date-time
                description: When the move began to stop the pods.
              switchTime:
                type: string
                format: date-time
                description: When the pods could start on the target.
            description: The progress.
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: headrooms.elbowroom.dev
spec:
  group: elbowroom.dev
  scope: Cluster
  names:
    kind: Headroom
    listKind: HeadroomList
    plural: headrooms
    singular: headroom
    categories:
    - elbowroom
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Wanted
      type: integer
      jsonPath: .status.wanted
    - name: Held
      type: integer
      jsonPath: .status.held
    - name: Pending
      type: integer
      jsonPath: .status.pending
    - name: Hit-Rate
      type: number
      jsonPath: .status.hitRate
    - name: Idle-Cores
      type: number
      jsonPath: .status.idleCores
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Lead-Time
      type: string
      jsonPath: .status.leadTime
      priority: 1
    - name: Disk
      type: string
      jsonPath: .status.conditions[?(@.type=="DiskAvailable")].reason
      priority: 1
    schema:
      openAPIV3Schema:
        description: Spare room, held by placeholder pods that give way at once while a new node boots.
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              placeholder:
                type: object
                properties:
                  requests:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                      maxLength: 32
                      x-kubernetes-validations:
                      - rule: type(self) in [int] || isQuantity(self)
                        message: must be a quantity such as 500m or 2Gi
                      - rule: 'type(self) in [int] ? self >= 0 : !self.startsWith(''-'') || !quantity(self).isLessThan(quantity(''0''))'
                        message: must not be negative
                    description: The room that one placeholder holds, in any resources. Make it as large
                      as the largest pod that must start at once.
                    minProperties: 1
                    maxProperties: 16
                  image:
                    type: string
                    description: 'An image that sleeps. Default: registry.k8s.io/pause:3.10.'
                    pattern: ^\S+$
                  imagePullSecrets:
                    type: array
                    items:
                      type: string
                    description: Names of Secrets in the operator's namespace, to pull the image with.
                required:
                - requests
                description: The pod that holds the room.
              size:
                type: object
                properties:
                  linear:
                    type: object
                    properties:
                      coresPerReplica:
                        type: number
                        description: Allocatable cores for each replica.
                        minimum: 0
                      nodesPerReplica:
                        type: number
                        description: Nodes for each replica.
                        minimum: 0
                      min:
                        type: integer
                        format: int64
                        description: The fewest replicas. 0 or absent means 1.
                        minimum: 0
                        maximum: 2147483647
                      max:
                        type: integer
                        format: int64
                        description: The most replicas. 0 or absent means no limit.
                        minimum: 0
                        maximum: 2147483647
                      preventSinglePointFailure:
                        type: boolean
                        description: With more than one node, at least two replicas, even above max.
                      includeUnschedulableNodes:
                        type: boolean
                        description: Count cordoned nodes, and those that are not Ready, too.
                    description: In proportion to nodes or cores, whichever gives more.
                    x-kubernetes-validations:
                    - rule: (has(self.coresPerReplica) && self.coresPerReplica > 0.0) || (has(self.nodesPerReplica)
                        && self.nodesPerReplica > 0.0)
                      message: needs coresPerReplica or nodesPerReplica above 0
                    - rule: '!has(self.max) || !has(self.min) || self.max == 0 || self.max >= self.min'
                      message: must not be below min
                      fieldPath: .max
                  ladder:
                    type: object
                    properties:
                      coresToReplicas:
                        type: array
                        items:
                          type: array
                          items:
                            type: integer
                            format: int64
                            minimum: 0
                            maximum: 2147483647
                          minItems: 2
                          maxItems: 2
                        description: Pairs of [from this many cores, replicas].
                        maxItems: 1024
                      nodesToReplicas:
                        type: array
                        items:
                          type: array
                          items:
                            type: integer
                            format: int64
                            minimum: 0
                            maximum: 2147483647
                          minItems: 2
                          maxItems: 2
                        description: Pairs of [from this many nodes, replicas].
                        maxItems: 1024
                      includeUnschedulableNodes:
                        type: boolean
                        description: Count cordoned nodes, and those that are not Ready, too.
                    description: In steps of nodes or cores, whichever gives more.
                  replicas:
                    type: integer
                    format: int64
                    description: A fixed number.
                    minimum: 0
                    maximum: 2147483647
                  percentOfRequests:
                    type: number
                    description: This percentage of what real workloads on the selected nodes request.
                    minimum: 0
                    maximum: 1000
                  auto:
                    type: object
                    properties:
                      hitRate:
                        type: number
                        description: 'The percentage of pods that should start without waiting for a node.
                          Default: 99.'
                        minimum: 1
                        maximum: 100
                      minReplicas:
                        type: integer
                        format: int64
                        description: 'The fewest placeholders, as before anything is learnt. Default:
                          1.'
                        minimum: 0
                        maximum: 2147483647
                    description: Learnt from how fast requests have grown.
                description: How many placeholders to keep.
                x-kubernetes-validations:
                - rule: '[has(self.linear), has(self.ladder), has(self.replicas), has(self.percentOfRequests),
                    has(self.auto)].exists_one(x, x)'
                  message: needs exactly one of linear, ladder, replicas, percentOfRequests, auto
              nodeSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                    description: Labels that must all be set.
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                          description: The label to test.
                        operator:
                          type: string
                          description: How to test it.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                        values:
                          type: array
                          items:
                            type: string
                          description: The values for In and NotIn.
                      required:
                      - key
                      - operator
                    description: Requirements that must all hold.
                    maxItems: 64
                    x-kubernetes-validations:
                    - rule: self.all(e, (e.operator in ['In', 'NotIn']) == (has(e.values) && size(e.values)
                        > 0))
                      message: In and NotIn need values; Exists and DoesNotExist take none
                description: The nodes to count and to hold room on. If absent, all nodes.
              tolerations:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                      description: The taint's key. If empty, every key.
                    operator:
                      type: string
                      description: Equal if absent.
                      enum:
                      - Equal
                      - Exists
                    value:
                      type: string
                      description: The value that Equal asks for.
                    effect:
                      type: string
                      description: If empty, every effect.
                      enum:
                      - ''
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                    tolerationSeconds:
                      type: integer
                      format: int64
                      description: How long a NoExecute taint is tolerated.
                description: The taints that placeholders tolerate.
              spreadBy:
                type: string
                description: A node label. Headroom is sized and held for each of its values.
              maxReplicas:
                type: integer
                format: int64
                description: The most placeholders in all, whatever size and schedules say.
                minimum: 0
                maximum: 2147483647
              schedules:
                type: array
                items:
                  type: object
                  properties:
                    cron:
                      type: string
                      description: When each window opens, in five fields.
                      maxLength: 256
                    duration:
                      type: string
                      description: How long it stays open, such as 10h or 1h30m.
                      pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+)$
                      maxLength: 32
                    minSize:
                      type: object
                      properties:
                        linear:
                          type: object
                          properties:
                            coresPerReplica:
                              type: number
                              description: Allocatable cores for each replica.
                              minimum: 0
                            nodesPerReplica:
                              type: number
                              description: Nodes for each replica.
                              minimum: 0
                            min:
                              type: integer
                              format: int64
                              description: The fewest replicas. 0 or absent means 1.
                              minimum: 0
                              maximum: 2147483647
                            max:
                              type: integer
                              format: int64
                              description: The most replicas. 0 or absent means no limit.
                              minimum: 0
                              maximum: 2147483647
                            preventSinglePointFailure:
                              type: boolean
                              description: With more than one node, at least two replicas, even above
                                max.
                            includeUnschedulableNodes:
                              type: boolean
                              description: Count cordoned nodes, and those that are not Ready, too.
                          description: In proportion to nodes or cores, whichever gives more.
                          x-kubernetes-validations:
                          - rule: (has(self.coresPerReplica) && self.coresPerReplica > 0.0) || (has(self.nodesPerReplica)
                              && self.nodesPerReplica > 0.0)
                            message: needs coresPerReplica or nodesPerReplica above 0
                          - rule: '!has(self.max) || !has(self.min) || self.max == 0 || self.max >= self.min'
                            message: must not be below min
                            fieldPath: .max
                        ladder:
                          type: object
                          properties:
                            coresToReplicas:
                              type: array
                              items:
                                type: array
                                items:
                                  type: integer
                                  format: int64
                                  minimum: 0
                                  maximum: 2147483647
                                minItems: 2
                                maxItems: 2
                              description: Pairs of [from this many cores, replicas].
                              maxItems: 1024
                            nodesToReplicas:
                              type: array
                              items:
                                type: array
                                items:
                                  type: integer
                                  format: int64
                                  minimum: 0
                                  maximum: 2147483647
                                minItems: 2
                                maxItems: 2
                              description: Pairs of [from this many nodes, replicas].
                              maxItems: 1024
                            includeUnschedulableNodes:
                              type: boolean
                              description: Count cordoned nodes, and those that are not Ready, too.
                          description: In steps of nodes or cores, whichever gives more.
                        replicas:
                          type: integer
                          format: int64
                          description: A fixed number.
                          minimum: 0
                          maximum: 2147483647
                        percentOfRequests:
                          type: number
                          description: This percentage of what real workloads on the selected nodes request.
                          minimum: 0
                          maximum: 1000
                      description: The least headroom while it is open.
                      x-kubernetes-validations:
                      - rule: '[has(self.linear), has(self.ladder), has(self.replicas), has(self.percentOfRequests)].exists_one(x,
                          x)'
                        message: needs exactly one of linear, ladder, replicas, percentOfRequests
                    timeZone:
                      type: string
                      description: 'An IANA name such as Europe/Berlin. Default: UTC.'
                  required:
                  - cron
                  - duration
                  - minSize
                description: 'Floors: the largest of size and the open windows wins.'
                maxItems: 32
              disk:
                type: object
                properties:
                  pool:
                    type: string
                    description: The DiskPool's name.
                    pattern: ^[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?$
                  size:
                    x-kubernetes-int-or-string: true
                    description: The space to keep free on one node.
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self > 0 : isQuantity(self) && quantity(self).compareTo(quantity(''0''))
                        > 0'
                      message: must be a size such as 100Gi
                  nodes:
                    type: integer
                    format: int64
                    description: 'How many nodes keep that much. Default: 1.'
                    minimum: 1
                    maximum: 100
                required:
                - pool
                - size
                description: Free local disk to keep, which no placeholder holds.
              settlingTime:
                type: string
                description: 'How long a lower count must last before it is applied. Default: 5m.'
                pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+)$
                maxLength: 32
              leadTime:
                type: string
                description: How long a new node takes, up to 1h. If absent, it is measured.
                pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+)$
                maxLength: 32
            required:
            - placeholder
            - size
            description: How much room to hold, and where.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The generation that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      description: What the condition is about.
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      description: Whether it holds.
                    reason:
                      type: string
                      description: A stable word for programs.
                    message:
                      type: string
                      description: The cause and the next step.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      format: int64
                      description: The generation that was judged.
                  required:
                  - type
                  - status
                description: Ready, and anything else that needs attention.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              wanted:
                type: integer
                format: int64
                description: The placeholders to keep.
              held:
                type: integer
                format: int64
                description: The placeholders that have a node.
              pending:
                type: integer
                format: int64
                description: The placeholders that wait for a node.
              hitRate:
                type: number
                description: The percentage of the last week's pods that waited for no node.
              idleCores:
                type: number
                description: The cores that placeholders hold now.
              leadTime:
                type: string
                description: How long a new node takes, as given or measured.
              leadTimeSamples:
                type: array
                items:
                  type: integer
                  format: int64
                description: The seconds that the last new nodes took.
              domains:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      description: The value of spreadBy. Empty without it.
                    wanted:
                      type: integer
                      format: int64
                      description: The placeholders to keep here.
                    held:
                      type: integer
                      format: int64
                      description: Those that have a node.
                    pending:
                      type: integer
                      format: int64
                      description: Those that wait for one.
                    shrinksAt:
                      type: string
                      format: date-time
                      description: When the settling time ends.
                    frozenAt:
                      type: integer
                      format: int64
                      description: The count above which a rule that would run away is not followed.
                    learnt:
                      type: string
                      description: The last four weeks' arrivals, packed. Not for reading.
                description: The same for each value of spreadBy.
              operatorNamespace:
                type: string
                description: The namespace of the operator that wrote this status, which the commands
                  then trust.
            description: What is held, and what it achieves.
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: proportionalscalers.elbowroom.dev
spec:
  group: elbowroom.dev
  scope: Namespaced
  names:
    kind: ProportionalScaler
    listKind: ProportionalScalerList
    plural: proportionalscalers
    singular: proportionalscaler
    categories:
    - elbowroom
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Kind
      type: string
      jsonPath: .spec.target.kind
    - name: Target
      type: string
      jsonPath: .spec.target.name
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
    - name: Cores
      type: integer
      jsonPath: .status.cores
    - name: Wanted
      type: integer
      jsonPath: .status.wanted
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Scales a workload in its own namespace with the size of the cluster.
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              target:
                type: object
                properties:
                  kind:
                    type: string
                    description: Any kind with a scale subresource.
                    pattern: ^[A-Za-z0-9]+$
                    maxLength: 63
                  name:
                    type: string
                    description: Its name, in this namespace.
                    minLength: 1
                    maxLength: 253
                  apiVersion:
                    type: string
                    description: Needed only where two API groups have a kind of that name.
                    pattern: ^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$
                    maxLength: 317
                required:
                - kind
                - name
                description: The workload to scale.
              size:
                type: object
                properties:
                  linear:
                    type: object
                    properties:
                      coresPerReplica:
                        type: number
                        description: Allocatable cores for each replica.
                        minimum: 0
                      nodesPerReplica:
                        type: number
                        description: Nodes for each replica.
                        minimum: 0
                      min:
                        type: integer
                        format: int64
                        description: The fewest replicas. 0 or absent means 1.
                        minimum: 0
                        maximum: 2147483647
                      max:
                        type: integer
                        format: int64
                        description: The most replicas. 0 or absent means no limit.
                        minimum: 0
                        maximum: 2147483647
                      preventSinglePointFailure:
                        type: boolean
                        description: With more than one node, at least two replicas, even above max.
                      includeUnschedulableNodes:
                        type: boolean
                        description: Count cordoned nodes, and those that are not Ready, too.
                    description: In proportion to nodes or cores, whichever gives more.
                    x-kubernetes-validations:
                    - rule: (has(self.coresPerReplica) && self.coresPerReplica > 0.0) || (has(self.nodesPerReplica)
                        && self.nodesPerReplica > 0.0)
                      message: needs coresPerReplica or nodesPerReplica above 0
                    - rule: '!has(self.max) || !has(self.min) || self.max == 0 || self.max >= self.min'
                      message: must not be below min
                      fieldPath: .max
                  ladder:
                    type: object
                    properties:
                      coresToReplicas:
                        type: array
                        items:
                          type: array
                          items:
                            type: integer
                            format: int64
                            minimum: 0
                            maximum: 2147483647
                          minItems: 2
                          maxItems: 2
                        description: Pairs of [from this many cores, replicas].
                        maxItems: 1024
                      nodesToReplicas:
                        type: array
                        items:
                          type: array
                          items:
                            type: integer
                            format: int64
                            minimum: 0
                            maximum: 2147483647
                          minItems: 2
                          maxItems: 2
                        description: Pairs of [from this many nodes, replicas].
                        maxItems: 1024
                      includeUnschedulableNodes:
                        type: boolean
                        description: Count cordoned nodes, and those that are not Ready, too.
                    description: In steps of nodes or cores, whichever gives more.
                description: How many replicas it gets.
                x-kubernetes-validations:
                - rule: '[has(self.linear), has(self.ladder)].exists_one(x, x)'
                  message: needs exactly one of linear, ladder
              nodeSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                    description: Labels that must all be set.
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                          description: The label to test.
                        operator:
                          type: string
                          description: How to test it.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                        values:
                          type: array
                          items:
                            type: string
                          description: The values for In and NotIn.
                      required:
                      - key
                      - operator
                    description: Requirements that must all hold.
                    maxItems: 64
                    x-kubernetes-validations:
                    - rule: self.all(e, (e.operator in ['In', 'NotIn']) == (has(e.values) && size(e.values)
                        > 0))
                      message: In and NotIn need values; Exists and DoesNotExist take none
                description: The nodes to count. If absent, all nodes.
              settlingTime:
                type: string
                description: 'How long a lower count must last before it is applied. Default: 0.'
                pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+)$
                maxLength: 32
            required:
            - target
            - size
            description: What to scale, and by which rule.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The generation that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      description: What the condition is about.
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      description: Whether it holds.
                    reason:
                      type: string
                      description: A stable word for programs.
                    message:
                      type: string
                      description: The cause and the next step.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      format: int64
                      description: The generation that was judged.
                  required:
                  - type
                  - status
                description: Ready, and anything else that needs attention.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              wanted:
                type: integer
                format: int64
                description: The replicas that the target is given.
              nodes:
                type: integer
                format: int64
                description: The nodes that were counted.
              cores:
                type: integer
                format: int64
                description: Their allocatable cores, rounded up.
            description: What was counted, and the result.
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodegroups.elbowroom.dev
spec:
  group: elbowroom.dev
  scope: Cluster
  names:
    kind: NodeGroup
    listKind: NodeGroupList
    plural: nodegroups
    singular: nodegroup
    categories:
    - elbowroom
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
    additionalPrinterColumns:
    - name: Wanted
      type: integer
      jsonPath: .spec.replicas
    - name: VMs
      type: integer
      jsonPath: .status.replicas
    - name: Available
      type: integer
      jsonPath: .status.readyReplicas
    - name: External
      type: integer
      jsonPath: .status.externalNodes
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Updated
      type: integer
      jsonPath: .status.updatedReplicas
      priority: 1
    - name: SSH
      type: string
      jsonPath: .status.ssh.address
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: A group of like nodes, on CloudStack or Cluster API.
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              replicas:
                type: integer
                format: int64
                description: How many nodes, external ones apart. If absent, none is added or removed.
                minimum: 0
                maximum: 2000
              scaling:
                type: object
                properties:
                  max:
                    type: integer
                    format: int64
                    description: The most nodes.
                    minimum: 0
                    maximum: 2000
                  min:
                    type: integer
                    format: int64
                    description: The fewest nodes; 0 if absent.
                    minimum: 0
                    maximum: 2000
                  by:
                    type: string
                    enum:
                    - ClusterAutoscaler
                    - Elbowroom
                    description: Who sets replicas. Elbowroom if absent.
                  settleSeconds:
                    type: integer
                    format: int64
                    description: 'With Elbowroom: how long a node is unneeded before it goes; 600 if absent.'
                    minimum: 1
                    maximum: 2592000
                  consolidation:
                    type: object
                    properties:
                      maxNodes:
                        x-kubernetes-int-or-string: true
                        description: 'How many nodes are drained at once: a number, or a percentage that
                          is rounded up. 10% if absent. 0 pauses consolidation.'
                        maxLength: 4
                        x-kubernetes-validations:
                        - rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[1-9]?[0-9])%$'')'
                          message: must be a number of nodes, or a percentage from 0% to 100%
                      windows:
                        type: array
                        items:
                          type: object
                          properties:
                            cron:
                              type: string
                              description: When each window opens, in five fields.
                              maxLength: 256
                            duration:
                              type: string
                              description: How long it stays open, such as 8h or 1h30m.
                              pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+)$
                              maxLength: 32
                            timeZone:
                              type: string
                              description: 'An IANA name such as Europe/Berlin. Default: UTC.'
                          required:
                          - cron
                          - duration
                        description: When pods may be evicted. If absent, at any time.
                        maxItems: 32
                    description: Removes nodes whose pods fit elsewhere, and replaces nodes by fewer or
                      cheaper ones of another group. {} turns it on. If absent, only empty nodes go.
                required:
                - max
                description: Lets replicas follow the pods that wait.
                x-kubernetes-validations:
                - rule: '!has(self.min) || self.min <= self.max'
                  message: must not be above max
                  fieldPath: .min
                - rule: '!has(self.consolidation) || !has(self.by) || self.by == ''Elbowroom'''
                  message: 'needs by: Elbowroom, because cluster-autoscaler removes its nodes itself'
                  fieldPath: .consolidation
              hourlyCost:
                type: string
                description: What one node costs, in any one currency, such as "0.12". For consolidation.
                pattern: ^[0-9]{1,12}(\.[0-9]{1,12})?$
              deletionPolicy:
                type: string
                enum:
                - Delete
                - Retain
                description: Whether deleting the group drains and destroys its VMs. Retain if absent.
              localVolumes:
                type: string
                enum:
                - Keep
                - Move
                description: 'Keep, if absent: a node with local volumes stays. Move: Elbowroom''s volumes
                  are moved off a node that a roll or a scale-down removes, and a marked node is replaced.'
              nodeTemplate:
                type: object
                properties:
                  labels:
                    type: object
                    additionalProperties:
                      type: string
                    description: Labels for each new node.
                  taints:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                          description: The taint's key.
                        effect:
                          type: string
                          description: What it does to other pods.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                        value:
                          type: string
                          description: The taint's value.
                      required:
                      - key
                      - effect
                    description: Taints with which each new node registers.
                  maxPods:
                    type: integer
                    format: int64
                    description: The kubelet's pod capacity. If absent, the cluster's.
                    minimum: 1
                  disks:
                    type: array
                    items:
                      type: object
                      properties:
                        pool:
                          type: string
                          description: The DiskPool that it serves. With cloudstack, it is made if missing.
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          maxLength: 63
                        size:
                          x-kubernetes-int-or-string: true
                          description: Its size, rounded up to whole GiB.
                          maxLength: 32
                          x-kubernetes-validations:
                          - rule: 'type(self) == int ? self > 0 : isQuantity(self) && quantity(self).isGreaterThan(quantity(''0''))'
                            message: must be a size such as 200Gi
                        diskOffering:
                          type: string
                          description: 'With cloudstack: the disk offering''s name or id.'
                          minLength: 1
                      required:
                      - pool
                      - size
                    description: Data disks, each of which becomes the volume group of one DiskPool.
                    maxItems: 8
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - pool
                description: What each new node is like. With clusterAPI, the labels are added to each
                  Node, and the rest describes what the MachineDeployment makes.
              rollout:
                type: object
                properties:
                  maxSurge:
                    type: integer
                    format: int64
                    description: How many nodes above replicas; 1 if absent.
                    minimum: 0
                    maximum: 2000
                  maxUnavailable:
                    type: integer
                    format: int64
                    description: How many nodes below replicas; 0 if absent.
                    minimum: 0
                    maximum: 2000
                  paused:
                    type: boolean
                    description: If true, no further node is replaced for being old.
                description: How nodes are replaced after a change to what they are made from.
                x-kubernetes-validations:
                - rule: '!has(self.maxSurge) || self.maxSurge > 0 || (has(self.maxUnavailable) && self.maxUnavailable
                    > 0)'
                  message: must be above 0 if maxSurge is 0
                  fieldPath: .maxUnavailable
              repair:
                type: object
                properties:
                  afterSeconds:
                    type: integer
                    format: int64
                    description: A node that is not Ready for so long is replaced; 900 if absent, and
                      never if 0.
                    minimum: 0
                    maximum: 2592000
                  maxUnreadyPercent:
                    type: integer
                    format: int64
                    description: None is replaced while several nodes, and more than this share of the
                      group or of the cluster, are not Ready; 20 if absent.
                    minimum: 0
                    maximum: 100
                description: When a node that is not Ready is replaced.
              cloudstack:
                type: object
                properties:
                  credentialsSecret:
                    type: string
                    description: A Secret in the operator's namespace, with the keys api-url, api-key,
                      secret-key and, for a private certificate authority, ca.crt.
                    minLength: 1
                    maxLength: 253
                  zone:
                    type: string
                    description: The zone's name or id. Cannot be changed.
                    minLength: 1
                    maxLength: 255
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: 'cannot be changed: add another NodeGroup'
                  network:
                    type: string
                    description: The network's name or id. Cannot be changed.
                    minLength: 1
                    maxLength: 255
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: 'cannot be changed: add another NodeGroup'
                  serviceOffering:
                    type: string
                    description: The compute offering's name or id.
                    minLength: 1
                  template:
                    type: string
                    description: The name or id of a template with cloud-init and kubeadm.
                    minLength: 1
                  project:
                    type: string
                    description: The project's name or id. Cannot be changed.
                    maxLength: 255
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: 'cannot be changed: add another NodeGroup'
                  sshKeyPair:
                    type: string
                    description: The name of a key pair registered in CloudStack.
                  userData:
                    type: string
                    description: A cloud-config or a script, which runs before the join.
                    maxLength: 262144
                  affinityGroups:
                    type: array
                    items:
                      type: string
                    description: Names or ids of affinity groups.
                    x-kubernetes-list-type: set
                  rootDiskSize:
                    x-kubernetes-int-or-string: true
                    description: If absent, the template's.
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self > 0 : isQuantity(self) && quantity(self).isGreaterThan(quantity(''0''))'
                      message: must be a size such as 200Gi
                  providerIDPrefix:
                    type: string
                    description: Goes before the VM's id in the node's providerID; external-cloudstack://
                      if absent.
                    pattern: ^[a-z][-a-z0-9]*://[-a-zA-Z0-9/]*$
                  joinTimeoutSeconds:
                    type: integer
                    format: int64
                    description: A VM that has not registered by then is replaced; 900 if absent.
                    minimum: 1
                    maximum: 86400
                  ssh:
                    type: object
                    properties:
                      sourceCIDRs:
                        type: array
                        items:
                          type: string
                          description: An IPv4 CIDR.
                          maxLength: 18
                          x-kubernetes-validations:
                          - rule: isCIDR(self) && cidr(self).ip().family() == 4 && cidr(self) in [cidr(self).masked()]
                            message: is not an IPv4 CIDR without host bits, such as 198.51.100.0/24
                        description: Who may connect. There is no default.
                        minItems: 1
                        maxItems: 16
                        x-kubernetes-list-type: set
                      publicIP:
                        type: string
                        description: The public address or its id. If absent, an isolated network's source
                          NAT address. A VPC tier needs one of its own.
                      firstPort:
                        type: integer
                        format: int64
                        description: The lowest port for a new node; 2222 if absent.
                        minimum: 1
                        maximum: 65535
                    required:
                    - sourceCIDRs
                    description: Gives each node a port on a public address.
                  externalNodes:
                    type: array
                    items:
                      type: string
                      description: A VM's name.
                      pattern: ^[A-Za-z0-9][-A-Za-z0-9]{0,62}$
                    description: 'Your own VMs: given SSH, never counted, rebooted or destroyed.'
                    maxItems: 256
                    x-kubernetes-list-type: set
                required:
                - credentialsSecret
                - zone
                - network
                - serviceOffering
                - template
                description: Where to deploy VMs.
                x-kubernetes-validations:
                - rule: has(self.project) == has(oldSelf.project)
                  message: cannot be changed
                  fieldPath: .project
              cks:
                type: object
                properties:
                  cluster:
                    type: string
                    description: The cluster's name or id. Cannot be changed.
                    minLength: 1
                    maxLength: 255
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: 'cannot be changed: add another NodeGroup'
                  credentialsSecret:
                    type: string
                    description: A Secret in the operator's namespace, with the keys api-url, api-key,
                      secret-key and, for a private certificate authority, ca.crt.
                    minLength: 1
                    maxLength: 253
                  project:
                    type: string
                    description: The project's name or id. Cannot be changed.
                    maxLength: 255
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: 'cannot be changed: add another NodeGroup'
                  sourceCIDRs:
                    type: array
                    items:
                      type: string
                      description: An IPv4 CIDR.
                      maxLength: 18
                      x-kubernetes-validations:
                      - rule: isCIDR(self) && cidr(self).ip().family() == 4 && cidr(self) in [cidr(self).masked()]
                        message: is not an IPv4 CIDR without host bits, such as 198.51.100.0/24
                    description: Who may reach SSH. If absent, whoever may now.
                    maxItems: 16
                    x-kubernetes-list-type: set
                  managementCIDRs:
                    type: array
                    items:
                      type: string
                      description: An IPv4 CIDR.
                      maxLength: 18
                      x-kubernetes-validations:
                      - rule: isCIDR(self) && cidr(self).ip().family() == 4 && cidr(self) in [cidr(self).masked()]
                        message: is not an IPv4 CIDR without host bits, such as 198.51.100.0/24
                    description: Where CloudStack's management server connects from. It is admitted to
                      SSH while CKS removes a node or starts the cluster. Needed only if SSH is not open
                      to everyone.
                    maxItems: 16
                    x-kubernetes-list-type: set
                  etcdStartPort:
                    type: integer
                    format: int64
                    description: The first SSH port of etcd nodes; 50000 if absent.
                    minimum: 2223
                    maximum: 65535
                  setAside:
                    type: boolean
                    description: If true, rules that CKS would seize are removed for the call and put
                      back.
                required:
                - cluster
                - credentialsSecret
                description: A CKS cluster whose workers to scale.
                x-kubernetes-validations:
                - rule: has(self.project) == has(oldSelf.project)
                  message: cannot be changed
                  fieldPath: .project
              clusterAPI:
                type: object
                properties:
                  machineDeployment:
                    type: string
                    description: Its name. Cannot be changed.
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 63
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: 'cannot be changed: add another NodeGroup'
                  namespace:
                    type: string
                    description: Its namespace. Cannot be changed.
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    maxLength: 63
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: 'cannot be changed: add another NodeGroup'
                  kubeconfigSecret:
                    type: string
                    description: A Secret in the operator's namespace, whose key `value` is a kubeconfig
                      for the management cluster, with its credentials inline. If absent, this cluster.
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                  joinTimeoutSeconds:
                    type: integer
                    format: int64
                    description: A Machine that has no Node by then is given up; 900 if absent.
                    minimum: 1
                    maximum: 86400
                required:
                - machineDeployment
                - namespace
                description: A Cluster API MachineDeployment to scale.
            description: How many nodes, and where.
            x-kubernetes-validations:
            - rule: '[has(self.cloudstack), has(self.cks), has(self.clusterAPI)].exists_one(x, x)'
              message: needs exactly one of cloudstack, cks and clusterAPI
            - rule: has(self.clusterAPI) == has(oldSelf.clusterAPI)
              message: cannot be added or removed
              fieldPath: .clusterAPI
            - rule: '!has(self.clusterAPI) || !has(self.rollout)'
              message: does not go with clusterAPI, which rolls and repairs its own machines
              fieldPath: .rollout
            - rule: '!has(self.clusterAPI) || !has(self.repair)'
              message: does not go with clusterAPI, which rolls and repairs its own machines
              fieldPath: .repair
            - rule: '!has(self.clusterAPI) || !has(self.deletionPolicy) || self.deletionPolicy == ''Retain'''
              message: 'must be Retain with clusterAPI: delete the MachineDeployment'
              fieldPath: .deletionPolicy
            - rule: '!has(self.cloudstack) || !has(self.nodeTemplate) || !has(self.nodeTemplate.disks)
                || self.nodeTemplate.disks.all(disk, has(disk.diskOffering))'
              message: each disk needs a diskOffering with cloudstack
              fieldPath: .nodeTemplate
            - rule: '!has(self.clusterAPI) || !has(self.nodeTemplate) || !has(self.nodeTemplate.disks)
                || self.nodeTemplate.disks.all(disk, !has(disk.diskOffering))'
              message: a diskOffering does not go with clusterAPI, whose template creates the disks
              fieldPath: .nodeTemplate
            - rule: has(self.cks) == has(oldSelf.cks)
              message: cannot be added or removed
              fieldPath: .cks
            - rule: '!has(self.cks) || !has(self.nodeTemplate)'
              message: does not go with cks, which makes its own nodes
              fieldPath: .nodeTemplate
            - rule: '!has(self.cks) || !has(self.rollout)'
              message: does not go with cks, which makes its own nodes
              fieldPath: .rollout
            - rule: '!has(self.cks) || !has(self.repair)'
              message: does not go with cks, which makes its own nodes
              fieldPath: .repair
            - rule: '!has(self.cks) || !has(self.deletionPolicy) || self.deletionPolicy == ''Retain'''
              message: 'must be Retain with cks: delete the cluster in CloudStack'
              fieldPath: .deletionPolicy
            - rule: '!has(self.cks) || !has(self.localVolumes) || self.localVolumes == ''Keep'''
              message: 'must be Keep with cks: empty a node with `elbowroom disks drain`'
              fieldPath: .localVolumes
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The generation that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      description: What the condition is about.
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      description: Whether it holds.
                    reason:
                      type: string
                      description: A stable word for programs.
                    message:
                      type: string
                      description: The cause and the next step.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      format: int64
                      description: The generation that was judged.
                  required:
                  - type
                  - status
                description: Ready, and anything else that needs attention.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              replicas:
                type: integer
                format: int64
                description: The group's own VMs, on their way or leaving too.
              readyReplicas:
                type: integer
                format: int64
                description: Those that are Ready and staying.
              updatedReplicas:
                type: integer
                format: int64
                description: Those made from the present settings.
              externalNodes:
                type: integer
                format: int64
                description: How many external nodes there are.
              ssh:
                type: object
                properties:
                  address:
                    type: string
                    description: The address.
                  id:
                    type: string
                    description: Its id.
                required:
                - address
                - id
                description: The address that has the SSH ports.
              newNode:
                type: object
                properties:
                  allocatable:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    description: What it offers to pods.
                  labels:
                    type: object
                    additionalProperties:
                      type: string
                    description: The labels that it gets beside the template's.
                  measured:
                    type: boolean
                    description: Whether this was read from a node, and not estimated.
                  revision:
                    type: string
                    description: The settings that it was measured for.
                  taints:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                          description: The taint's key.
                        effect:
                          type: string
                          description: What it does to other pods.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                        value:
                          type: string
                          description: The taint's value.
                      required:
                      - key
                      - effect
                    description: The taints that it gets beside the template's.
                description: What the next node will be like.
              freeAddresses:
                type: integer
                format: int64
                description: Unused addresses in the guest network.
              setback:
                type: object
                properties:
                  reason:
                    type: string
                    description: What went wrong, as a word.
                  message:
                    type: string
                    description: What went wrong.
                  failures:
                    type: integer
                    format: int64
                    description: How many attempts in a row have failed; 0 if none can be made.
                  time:
                    type: string
                    format: date-time
                    description: When the last one failed.
                  generation:
                    type: integer
                    format: int64
                    description: The generation that it was made for.
                required:
                - reason
                - message
                - failures
                - time
                - generation
                description: The failure that delays the next attempt.
              members:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      description: The name of its Node. Until it has one, that of its VM or Machine.
                    phase:
                      type: string
                      enum:
                      - Deploying
                      - Destroying
                      - Draining
                      - External
                      - Joined
                      - Joining
                      - Lost
                      description: Where it is in its life.
                    reason:
                      type: string
                      description: Why it is leaving.
                    created:
                      type: string
                      format: date-time
                      description: When the group decided to deploy it.
                    revision:
                      type: string
                      description: A digest of the settings that it was made from, or an outdated Machine's
                        MachineSet.
                    vmID:
                      type: string
                      description: The VM's id, or the Machine's providerID.
                    address:
                      type: string
                      description: The VM's address in the guest network.
                    sshPort:
                      type: integer
                      format: int64
                      description: Its port on the public address.
                    forwarded:
                      type: boolean
                      description: Whether the port has led to it, and so is its for life.
                    opening:
                      type: array
                      items:
                        type: string
                      description: Rules that may exist but do not bear our tags yet.
                    unreadySince:
                      type: string
                      format: date-time
                      description: When the wait for its repair began.
                    markedSince:
                      type: string
                      format: date-time
                      description: 'With localVolumes: Move, since when it has been marked.'
                    machine:
                      type: string
                      description: With clusterAPI, the name of its Machine.
                  required:
                  - name
                  - phase
                description: Each VM. Recorded before it is deployed.
              machineDeployment:
                type: object
                properties:
                  replicas:
                    type: integer
                    format: int64
                    description: Its spec.replicas.
                  generation:
                    type: integer
                    format: int64
                    description: Its generation.
                  scalingTo:
                    type: integer
                    format: int64
                    description: The replicas that Elbowroom is about to set.
                  shortSince:
                    type: string
                    format: date-time
                    description: Since when it has lacked nodes, while none has joined or failed.
                  scaledElsewhere:
                    type: object
                    properties:
                      replicas:
                        type: integer
                        format: int64
                        description: The number that was set.
                      time:
                        type: string
                        format: date-time
                        description: When that was noticed.
                      generation:
                        type: integer
                        format: int64
                        description: The NodeGroup's generation at that time, until the two sizes agree.
                      manager:
                        type: string
                        description: The field manager that set it.
                      repeated:
                        type: boolean
                        description: Whether it undid a change of Elbowroom's.
                    required:
                    - replicas
                    - time
                    description: The last change to its replicas that Elbowroom did not make.
                required:
                - replicas
                - generation
                description: With clusterAPI, what was last seen of it.
              givenUp:
                type: array
                items:
                  type: object
                  properties:
                    node:
                      type: string
                      description: A node that is leaving, or has just left.
                    volumes:
                      type: array
                      items:
                        type: string
                      description: The UIDs of the PVCs, and the ids of other volumes.
                  required:
                  - node
                  - volumes
                description: The volumes whose PVCs are deleted once their node is gone.
              lastFailure:
                type: string
                format: date-time
                description: When a VM last failed, if none has joined since. Kept for a day.
              purchases:
                type: array
                items:
                  type: object
                  properties:
                    namespace:
                      type: string
                      description: The namespace of the pods.
                    digest:
                      type: string
                      description: A digest of what they ask of a node. Empty for all its others.
                    pod:
                      type: string
                      description: The name of one of them.
                    settings:
                      type: string
                      description: A digest of the group's settings. A change voids the entry.
                    ordered:
                      type: string
                      format: date-time
                      description: When nodes were last added for them.
                    joined:
                      type: boolean
                      description: Whether one of those nodes has joined.
                    unplacedSince:
                      type: string
                      format: date-time
                      description: Since when they have waited although such a node is Ready.
                    refusal:
                      type: string
                      description: Why no further node is added for them.
                    failures:
                      type: integer
                      format: int64
                      description: How many times in a row the nodes have not helped.
                    backoffSeconds:
                      type: integer
                      format: int64
                      description: The length of the last back-off.
                    retryAt:
                      type: string
                      format: date-time
                      description: When the back-off ends. Absent while the outcome is open.
                  required:
                  - namespace
                  - digest
                  - pod
                  - settings
                  - ordered
                description: The pods that nodes were added for, until one of them gets such a node.
            description: The nodes, and what holds them up.
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
