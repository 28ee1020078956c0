{{- if include "elbowroom.parts" . }}
{{- $operator := .Values.operator }}
{{- $ports := $operator.ports }}
{{- $onHost := include "elbowroom.hostNetwork" . }}
{{- $certificates := include "elbowroom.certificates" . }}
{{- $clientCA := and (include "elbowroom.extender" .) .Values.disks.extender.clientCA }}
{{- $likeKubeProxy := and $onHost (not .Values.apiServer.host) (eq .Release.Namespace "kube-system") }}
{{- $open := include "elbowroom.ports" . | fromJsonArray }}
{{- if ne (len $ports) (values $ports | toStrings | uniq | len) }}
{{- fail "operator.ports must all differ" }}
{{- end }}
{{- $unavailable := $operator.maxUnavailable }}
{{- if eq (toString $unavailable) "auto" }}
{{- $unavailable = $onHost | empty | ternary 0 "100%" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "elbowroom.metadata" (list . "operator" "elbowroom" .Release.Namespace) }}
spec:
  replicas: {{ $operator.replicas }}
  selector:
    matchLabels:
      {{- include "elbowroom.selector" "operator" | nindent 6 }}
  # Not Recreate, which would wait for ever for a pod on a dead node.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ $onHost | empty | ternary 1 0 }}
      maxUnavailable: {{ $unavailable }}
  template:
    {{- include "elbowroom.pod" (list . "operator") | nindent 4 }}
      serviceAccountName: elbowroom
      {{- if $onHost }}
      hostNetwork: true
      # The cluster's DNS needs the pod network.
      dnsPolicy: Default
      {{- end }}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        {{- if $onHost }}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        {{- end }}
        {{- range $operator.tolerations }}
        - {{ toJson . }}
        {{- end }}
      {{- if $operator.affinity }}
      affinity: {{ toJson $operator.affinity }}
      {{- else }}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              preference:
                matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "elbowroom.selector" "operator" | nindent 14 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          {{- include "elbowroom.image" . | nindent 10 }}
          args:
            - operator
            - --parts={{ include "elbowroom.parts" . }}
            - --namespace={{ .Release.Namespace }}
            - --listen=:{{ $ports.http }}
            - --log-level={{ .Values.logLevel }}
            {{- range .Values.trustedNamespaces }}
            - --trusted-namespace={{ . }}
            {{- end }}
            {{- if .Values.addresses.enabled }}
            {{- range .Values.addresses.serviceCIDRs }}
            - {{ print "--service-cidr=" . | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.disks.enabled }}
            - --disk-scoring={{ .Values.disks.scoring }}
            {{- end }}
            {{- if include "elbowroom.moves" . }}
            {{- $rate := dig "maxBytesPerSecond" "200Mi" .Values.disks.moves }}
            - --max-moves={{ dig "maxAtOnce" 2 .Values.disks.moves }}
            - --move-bytes-per-second={{ kindIs "string" $rate | ternary $rate (int64 $rate) }}
            {{- end }}
            {{- if $certificates }}
            - --cert-dir=/etc/elbowroom/tls
            {{- end }}
            {{- if eq $certificates "operator" }}
            - --authority-secret=elbowroom-authority
            {{- end }}
            {{- if has "extender" $open }}
            - --extender-listen=:{{ $ports.extender }}
            - --extender-client-ca={{ empty $clientCA | ternary "/var/run/secrets/kubernetes.io/serviceaccount" "/etc/elbowroom/clients" }}/ca.crt
            {{- range .Values.disks.extender.clients }}
            - {{ print "--extender-client=" . | quote }}
            {{- end }}
            {{- end }}
            {{- if has "webhook" $open }}
            - --webhook-listen=:{{ $ports.webhook }}
            {{- end }}
            {{- if has "autoscaler" $open }}
            - --autoscaler-listen=:{{ $ports.autoscaler }}
            - --autoscaler-cert-dir=/etc/elbowroom/autoscaler
            {{- end }}
            {{- range $operator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- if .Values.apiServer.host }}
            {{- include "elbowroom.apiServerEnv" .Values.apiServer | nindent 12 }}
            {{- else if $likeKubeProxy }}
            # This kubeconfig has the API server's address and this pod's token. Without it, the Service is used.
            - {name: KUBECONFIG, value: /etc/elbowroom/kube-proxy/kubeconfig.conf}
            {{- end }}
            {{- range $operator.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            {{- range $open }}
            - {name: {{ . }}, containerPort: {{ index $ports . }}, protocol: TCP}
            {{- end }}
          {{- include "elbowroom.probes" . | nindent 10 }}
          resources: {{ toJson $operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $certificates }}
            - {name: tls, mountPath: /etc/elbowroom/tls}
            {{- end }}
            {{- if $clientCA }}
            - {name: clients, mountPath: /etc/elbowroom/clients}
            {{- end }}
            {{- if has "autoscaler" $open }}
            - {name: autoscaler, mountPath: /etc/elbowroom/autoscaler}
            {{- end }}
            {{- if $likeKubeProxy }}
            - {name: kube-proxy, mountPath: /etc/elbowroom/kube-proxy}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- if eq $certificates "operator" }}
        - {name: tls, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        {{- else if eq $certificates "certManager" }}
        - {name: tls, secret: {secretName: elbowroom-tls}}
        {{- else if $certificates }}
        - {name: tls, secret: {secretName: {{ required "certificates.source=secret needs certificates.secretName" .Values.certificates.secretName | quote }}}}
        {{- end }}
        {{- if $clientCA }}
        - {name: clients, configMap: {name: elbowroom-extender-clients}}
        {{- end }}
        {{- if has "autoscaler" $open }}
        - {name: autoscaler, secret: {secretName: {{ .Values.nodes.clusterAutoscaler.secretName | quote }}}}
        {{- end }}
        {{- if $likeKubeProxy }}
        - {name: kube-proxy, configMap: {name: kube-proxy, optional: true}}
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "elbowroom.metadata" (list . "operator" "elbowroom" .Release.Namespace) }}
spec:
  selector:
    {{- include "elbowroom.selector" "operator" | nindent 4 }}
  ports:
    {{- range $open }}
    - {name: {{ . }}, port: {{ index $ports . }}, targetPort: {{ . }}, protocol: TCP}
    {{- end }}
{{- if gt (int $operator.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "elbowroom.metadata" (list . "operator" "elbowroom" .Release.Namespace) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "elbowroom.selector" "operator" | nindent 6 }}
{{- end }}
{{- if $clientCA }}
---
apiVersion: v1
kind: ConfigMap
{{ include "elbowroom.metadata" (list . "operator" "elbowroom-extender-clients" .Release.Namespace) }}
data:
  ca.crt: {{ toJson $clientCA }}
{{- end }}
{{- end }}
