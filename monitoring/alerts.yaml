# Prometheus alert rules for the operator's metrics. The thresholds are a starting point.
# `without (instance, pod)` keeps an alert going when another replica takes the lead.
groups:
  - name: elbowroom-walls
    rules:
      - alert: ElbowroomWallWithinAMonth
        expr: max without (instance, pod) (elbowroom_wall_days_left) <= 30
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.wall }}{{ with $labels.name }} {{ . }}{{ end }}: about {{ $value }} days left.
          description: Use has grown steadily. `elbowroom status` shows the room that is left.
      - alert: ElbowroomWallWithinAWeek
        # A node adds compute in minutes. A new range or disk takes planning.
        expr: max without (instance, pod) (elbowroom_wall_days_left{wall=~"addresses|services|disk"}) <= 7
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.wall }}{{ with $labels.name }} {{ . }}{{ end }}: about {{ $value }} days left.
          description: Add a PodRange, a CNI pool or a ServiceCIDR, or add disks or nodes to the pool.
      - alert: ElbowroomWallNearlyReached
        expr: >-
          max without (instance, pod) (
            elbowroom_wall_used_ratio{wall!="nodes"}
            or elbowroom_wall_used{wall!="nodes"} / (elbowroom_wall_used + elbowroom_wall_free)
          ) >= 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.wall }}{{ with $labels.name }} {{ . }}{{ end }}:
            {{ $value | humanizePercentage }} is used.
          description: >-
            Placeholders do not count as used, and cordoned, tainted and not Ready nodes are left
            out. `elbowroom status` shows the details.
      - alert: ElbowroomFewNodesFit
        expr: max without (instance, pod) (elbowroom_more_nodes_fit{group="", wall="addresses"}) < 3
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The addresses allow {{ $value }} more nodes.
          description: "`elbowroom plan --add-nodes N` prints the fix."
      - alert: ElbowroomGroupCannotGrow
        expr: max without (instance, pod) (elbowroom_more_nodes_fit{group!=""}) == 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: NodeGroup {{ $labels.group }} cannot grow; its wall is {{ $labels.wall }}.
          description: Raise spec.scaling.max if the wall is nodes. Otherwise add addresses.
      - alert: ElbowroomPodsWaitForCapacity
        # Longer than a node takes to boot.
        expr: >-
          max without (instance, pod) (
            elbowroom_pods_waiting{wall=~"addresses|disk|cpu|memory|pods"}
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pods that wait at the wall {{ $labels.wall }}: {{ $value }}."
          description: "`elbowroom status` names them, and `elbowroom why POD` gives the fix."
      - alert: ElbowroomPodsWaitForNodes
        expr: max without (instance, pod) (elbowroom_pods_waiting{wall="nodes"}) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Pods that wait for a node that is not coming: {{ $value }}."
          description: >-
            Their NodeGroup is at its maximum or failing, or no node is Ready.
            `elbowroom why POD` says which.
      - alert: ElbowroomPodsCannotBePlaced
        expr: >-
          max without (instance, pod) (
            elbowroom_pods_waiting{wall=~"placement|volumes|quota|other"}
          ) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Pods that wait, though not for capacity ({{ $labels.wall }}): {{ $value }}."
          description: Their own rules or claims stop them. `elbowroom why POD` gives the fix.
  - name: elbowroom-disks
    rules:
      - alert: ElbowroomDiskMissing
        expr: max without (instance, pod) (elbowroom_disk_missing_disks) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Disks missing from {{ $labels.volume_group }} on node {{ $labels.node }}: {{ $value }}.
          description: Put the disk back, or run `elbowroom disks replace NODE OLD NEW`.
      - alert: ElbowroomDiskDegraded
        expr: max without (instance, pod) (elbowroom_disk_degraded) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} lacks a disk, a mirror's copy or a volume.
          description: "`elbowroom doctor` says which. A mirror that is rebuilding needs only time."
      - alert: ElbowroomThinPoolNearlyFull
        # The thresholds of `elbowroom doctor`.
        expr: >-
          max without (instance, pod) (
            elbowroom_disk_thin_used_bytes{part="data"} / elbowroom_disk_thin_size_bytes >= 0.9
            or
            elbowroom_disk_thin_used_bytes{part="metadata"} / elbowroom_disk_thin_size_bytes >= 0.8
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Thin pool {{ $labels.thin_pool }} on node {{ $labels.node }}:
            {{ $value | humanizePercentage }} of its {{ $labels.part }} space is used.
          description: Once it is full, writes to all its volumes fail. Extend it with lvextend.
      - alert: ElbowroomVolumeMoveFailed
        expr: max without (instance, pod) (elbowroom_volume_move_state{phase="Failed"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "VolumeMove {{ $labels.move }} has failed: {{ $labels.reason }}."
          description: "`kubectl describe volumemove` gives the cause. Delete it to end this alert."
      - alert: ElbowroomVolumeMoveWaits
        # A copy that makes no progress fails by itself.
        expr: >-
          max without (instance, pod, phase, stage, reason) (
            elbowroom_volume_move_state{phase=~"Pending|Copying", reason!~"Copying|Queued"}
          ) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: VolumeMove {{ $labels.move }} has waited for an hour.
          description: >-
            `kubectl describe volumemove` says for what. Snapshots and expansions of its PVCs wait
            with it.
      - alert: ElbowroomVolumeMoveNotSwitched
        expr: >-
          max without (instance, pod, phase, stage, reason) (
            elbowroom_volume_move_state{stage=~"Stopping|Switching|Releasing|RollingBack"}
          ) == 1
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: VolumeMove {{ $labels.move }} may have kept its pods stopped for half an hour.
          description: >-
            `kubectl describe volumemove` says why. A large thick volume takes this long to read.
  - name: elbowroom-operator
    rules:
      - alert: ElbowroomNoLeader
        expr: sum without (instance, pod) (elbowroom_leader) == 0 or absent(elbowroom_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Elbowroom operator leads.
          description: New nodes get no pod block and new claims no volume, and no other alert fires.
      - alert: ElbowroomReadingStale
        expr: time() - max without (instance, pod) (elbowroom_wall_reading_timestamp_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The walls have not been read for half an hour.
          description: Look for "cannot read the walls" in the operator's log.
      - alert: ElbowroomNodesWaitForBlock
        expr: max without (instance, pod) (elbowroom_nodes_waiting_for_block) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Nodes that get no pod block: {{ $value }}."
          description: "`elbowroom status` says why each waits."
      - alert: ElbowroomRangeWithheld
        expr: max without (instance, pod) (elbowroom_pod_range_withheld) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A hazard stops {{ $labels.kind }} {{ $labels.range }} from giving blocks.
          description: "`elbowroom doctor` names the hazard and its remedy."
      - alert: ElbowroomVolumesFail
        expr: sum without (instance, pod) (increase(elbowroom_disk_failed_creates_total[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: Agents fail to make volumes.
          description: The claims' ProvisioningFailed Events hold LVM's message.
      - alert: ElbowroomHeadroomNotHeld
        expr: max without (instance, pod) (elbowroom_headroom_pending) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Placeholders of Headroom {{ $labels.headroom }} without a node: {{ $value }}."
          description: No node came for them, so the next pods will wait too.
      - alert: ElbowroomNodeGroupNotReady
        expr: max without (instance, pod) (elbowroom_node_group_ready) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: NodeGroup {{ $labels.group }} has not been Ready for an hour.
          description: "`kubectl get nodegroups -o wide` says what holds it up."
