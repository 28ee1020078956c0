{{- $rules := .Files.Get "files/rules.yaml" | fromYaml }}
{{- $wanted := include "elbowroom.parts" . | splitList "," | compact }}
{{- if $wanted }}
{{- $wanted = append $wanted "operator" }}
{{- end }}
{{- if .Values.disks.enabled }}
{{- $wanted = append $wanted "agent" }}
{{- end }}
{{- if include "elbowroom.moves" . }}
{{- $wanted = append $wanted "moves" }}
{{- end }}
{{- if and .Values.nodes.enabled (.Values.nodes.clusterAPI).enabled }}
{{- $wanted = append $wanted "cluster-api" }}
{{- end }}
{{- if eq (include "elbowroom.certificates" .) "operator" }}
{{- $wanted = append $wanted "certificates" }}
{{- if include "elbowroom.webhook" . }}
{{- $wanted = append $wanted "webhook" }}
{{- end }}
{{- end }}
{{- range .Values.headroom.extraTargets }}
{{- $scale := dict "apiGroups" (list .apiGroup) "resources" (list (print .resource "/scale")) "verbs" (list "get" "patch") }}
{{- $follow := dict "apiGroups" (list .apiGroup) "resources" (list .resource) "verbs" (list "list" "watch") }}
{{- $_ := set $rules.headroom "cluster" (concat $rules.headroom.cluster (list $scale $follow)) }}
{{- end }}

{{- range $user := $wanted }}
{{- $component := eq $user "agent" | ternary "agent" "operator" }}
{{- if eq $user $component }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "elbowroom.metadata" (list $ $component (eq $user "agent" | ternary "elbowroom-agent" "elbowroom") $.Release.Namespace) }}
{{- end }}
{{- range $scope, $granted := index $rules $user }}
{{- $grant := dict "root" $ "component" $component "rules" $granted "name" (print "elbowroom-" $user) "namespace" "" }}
{{- if eq $scope "own" }}
{{- $_ := set $grant "namespace" $.Release.Namespace }}
{{- else if ne $scope "cluster" }}
{{- $_ := set $grant "namespace" $scope }}
{{- $_ := set $grant "name" (print $grant.name "-" $scope) }}
{{- end }}
{{- include "elbowroom.grant" $grant }}
{{- end }}
{{- end }}
