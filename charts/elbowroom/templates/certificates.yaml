{{- $source := include "elbowroom.certificates" . }}
{{- $namespace := .Release.Namespace }}
{{- if eq $source "operator" }}
# The operator fills in this empty Secret, and so needs no right to create Secrets.
apiVersion: v1
kind: Secret
{{ include "elbowroom.metadata" (list . "operator" "elbowroom-authority" $namespace) }}
type: Opaque
{{- else if eq $source "certManager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "elbowroom.metadata" (list . "operator" "elbowroom-tls" $namespace) }}
spec:
  secretName: elbowroom-tls
  dnsNames: [elbowroom.{{ $namespace }}.svc]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{ .Values.certificates.issuerRef | default (dict "name" "elbowroom") | toJson }}
{{- if not .Values.certificates.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "elbowroom.metadata" (list . "operator" "elbowroom-self-signed" $namespace) }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "elbowroom.metadata" (list . "operator" "elbowroom-ca" $namespace) }}
spec:
  secretName: elbowroom-ca
  commonName: elbowroom-authority
  isCA: true
  duration: 87600h
  # The scheduler's copy of the certificate then survives a renewal.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: elbowroom-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "elbowroom.metadata" (list . "operator" "elbowroom" $namespace) }}
spec:
  ca: {secretName: elbowroom-ca}
{{- end }}
{{- end }}
