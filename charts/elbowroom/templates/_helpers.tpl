{{/* Names are fixed, so that Helm refuses a second release: a cluster has one allocator. */}}

{{/* Takes the root and a component's name. */}}
{{- define "elbowroom.labels" -}}
{{- $root := index . 0 -}}
{{ include "elbowroom.selector" (index . 1) }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
{{- end }}

{{- define "elbowroom.selector" -}}
app.kubernetes.io/name: elbowroom
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root, a component, a name and, for a namespaced object, the namespace. */}}
{{- define "elbowroom.metadata" -}}
metadata:
  name: {{ index . 2 }}
  {{- if eq (len .) 4 }}
  namespace: {{ index . 3 | quote }}
  {{- end }}
  labels:
    {{- include "elbowroom.labels" . | nindent 4 }}
{{- end }}

{{/* The enabled parts, separated by commas. */}}
{{- define "elbowroom.parts" -}}
{{- $parts := list }}
{{- range list "addresses" "disks" "headroom" "nodes" }}
{{- if (index $.Values .).enabled }}{{ $parts = append $parts . }}{{ end }}
{{- end }}
{{- join "," $parts }}
{{- end }}

{{/* These templates are tests: each renders an empty string for false. */}}
{{- define "elbowroom.hostNetwork" -}}
{{- $wanted := toString .Values.operator.hostNetwork }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") .Values.addresses.enabled) }}yes{{ end }}
{{- end }}

{{- define "elbowroom.extender" -}}
{{- if and .Values.disks.enabled .Values.disks.extender.enabled }}yes{{ end }}
{{- end }}

{{- define "elbowroom.webhook" -}}
{{- if and .Values.disks.enabled .Values.disks.webhook.enabled }}yes{{ end }}
{{- end }}

{{- /* With --reuse-values, the values of an older release have no `moves`. */}}
{{- define "elbowroom.moves" -}}
{{- if and .Values.disks.enabled (dig "moves" "enabled" false .Values.disks) }}yes{{ end }}
{{- end }}

{{- define "elbowroom.autoscaler" -}}
{{- if and .Values.nodes.enabled .Values.nodes.clusterAutoscaler.enabled }}yes{{ end }}
{{- end }}

{{/* The source of the certificates, if any are needed. */}}
{{- define "elbowroom.certificates" -}}
{{- if or (include "elbowroom.extender" .) (include "elbowroom.webhook" .) }}
{{- .Values.certificates.source }}
{{- end }}
{{- end }}

{{/* The names of the operator's open ports, as a JSON list. */}}
{{- define "elbowroom.ports" -}}
{{- $names := list "http" }}
{{- range list "extender" "webhook" "autoscaler" }}
{{- if include (print "elbowroom." .) $ }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{- define "elbowroom.image" -}}
{{- $image := .Values.image }}
{{- $version := $image.tag | default .Chart.AppVersion | toString | print ":" }}
{{- if $image.digest }}{{ $version = print "@" $image.digest }}{{ end -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{- define "elbowroom.apiServerEnv" -}}
- {name: KUBERNETES_SERVICE_HOST, value: {{ .host | quote }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ .port | quote }}}
{{- end }}

{{/* The start of the operator's and the agent's pod templates. Takes the root and the component. */}}
{{- define "elbowroom.pod" -}}
{{- $root := index . 0 }}
{{- $values := index $root.Values (index . 1) -}}
metadata:
  labels:
    {{- merge (include "elbowroom.labels" . | fromYaml) $values.podLabels | toYaml | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  enableServiceLinks: false
  {{- with $values.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  {{- with $values.nodeSelector }}
  nodeSelector: {{ toJson . }}
  {{- end }}
  {{- with $root.Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
{{- end }}

{{- define "elbowroom.probes" -}}
startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 90}
livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 5}
{{- end }}

{{/* A role and its binding. Takes root, component, name, rules and, for a Role, namespace. */}}
{{- define "elbowroom.grant" -}}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" }}
{{- $names := list .root .component .name .namespace | compact }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "elbowroom.metadata" $names }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "elbowroom.metadata" $names }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - kind: ServiceAccount
    name: {{ eq .component "agent" | ternary "elbowroom-agent" "elbowroom" }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
