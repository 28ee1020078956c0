{{- if .Values.disks.enabled }}
{{- $agent := .Values.agent }}
{{- /* With --reuse-values, the values of an older release have no `lvm`. */}}
{{- $hostLvm := dig "lvm" "hostConfigDir" "/etc/lvm" $agent }}
{{- $cgroups := dig "cgroupDir" "/sys/fs/cgroup" $agent }}
{{- $moves := include "elbowroom.moves" . }}
{{- $movePort := dig "moves" "port" 9256 .Values.disks }}
{{- if and $moves (eq (int $movePort) (int $agent.port)) }}
{{- fail "disks.moves.port and agent.port must differ" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "elbowroom.metadata" (list . "agent" "elbowroom-agent" .Release.Namespace) }}
spec:
  selector:
    matchLabels:
      {{- include "elbowroom.selector" "agent" | nindent 6 }}
  # No surge: two agents must never share a node.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $agent.maxUnavailable }}}
  template:
    {{- include "elbowroom.pod" (list . "agent") | nindent 4 }}
      serviceAccountName: elbowroom-agent
      dnsPolicy: Default
      # The agent waits for a running LVM command, which must not be killed.
      terminationGracePeriodSeconds: 300
      {{- with $agent.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with $agent.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
        - name: agent
          {{- include "elbowroom.image" . | nindent 10 }}
          args:
            - agent
            - --node=$(NODE_NAME)
            - {{ print "--kubelet-dir=" $agent.kubeletDir | quote }}
            - --listen=:{{ $agent.port }}
            - --log-level={{ .Values.logLevel }}
            {{- if $hostLvm }}
            - --host-lvm-dir=/host/etc/lvm
            {{- end }}
            - --cgroup-dir=/host/sys/fs/cgroup
            {{- range dig "lvm" "globalFilter" list $agent }}
            - {{ print "--lvm-filter=" . | replace "$" "$$" | quote }}
            {{- end }}
            {{- if $moves }}
            - --move-address=$(POD_IP)
            - --move-port={{ $movePort }}
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if $moves }}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- end }}
            {{- range $agent.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $agent.port }}, protocol: TCP}
            {{- if $moves }}
            - {name: moves, containerPort: {{ $movePort }}, protocol: TCP}
            {{- end }}
          {{- include "elbowroom.probes" . | nindent 10 }}
          resources: {{ toJson $agent.resources }}
          # The usual path lies in /dev, which here is the host's.
          terminationMessagePath: /tmp/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0}
          volumeMounts:
            - {name: kubelet, mountPath: {{ quote $agent.kubeletDir }}, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
            # LVM on the host and LVM in here take the same locks.
            - {name: lvm-locks, mountPath: /run/lock/lvm}
            - {name: lvm-run, mountPath: /run/lvm}
            # Copies of the metadata, for vgcfgrestore, must outlive the pod.
            - {name: lvm-copies, mountPath: /etc/lvm/archive, subPath: archive}
            - {name: lvm-copies, mountPath: /etc/lvm/backup, subPath: backup}
            {{- if $hostLvm }}
            # Writable, because each disk that the agent takes is added to the devices file.
            - {name: host-lvm, mountPath: /host/etc/lvm}
            {{- end }}
            {{- if $cgroups }}
            # For IO limits. In a cgroup namespace, /sys/fs/cgroup shows only this container.
            - {name: cgroups, mountPath: /host/sys/fs/cgroup}
            {{- end }}
            {{- if $agent.kernelModulesDir }}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
            {{- end }}
      volumes:
        - {name: kubelet, hostPath: {path: {{ quote $agent.kubeletDir }}, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: lvm-locks, hostPath: {path: /run/lock/lvm, type: DirectoryOrCreate}}
        - {name: lvm-run, hostPath: {path: /run/lvm, type: DirectoryOrCreate}}
        - {name: lvm-copies, hostPath: {path: /var/lib/elbowroom/lvm, type: DirectoryOrCreate}}
        {{- with $hostLvm }}
        - {name: host-lvm, hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with $cgroups }}
        - {name: cgroups, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
        {{- with $agent.kernelModulesDir }}
        - {name: modules, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
{{- end }}
