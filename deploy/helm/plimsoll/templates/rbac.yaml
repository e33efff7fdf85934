{{- if .Values.rbac.create }}
{{- with .Values.rbac.serviceAccount }}
{{- if .create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "plimsoll.serviceAccount" $ | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "plimsoll.labels" $ | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: {{ .automountServiceAccountToken }}
{{- end }}
{{- end }}

{{- $namespace := include "plimsoll.flag" (list . "namespace" "") }}
{{- $lockNamespace := include "plimsoll.flag" (list . "leader-elect-resource-namespace" $namespace) }}
{{- include "plimsoll.grant" (list . "" "" (include "plimsoll.rules.cluster" .)) }}
{{- include "plimsoll.grant" (list . "-status" $namespace (include "plimsoll.rules.status" .)) }}
{{- include "plimsoll.grant" (list . "-lock" $lockNamespace (include "plimsoll.rules.lock" .)) }}
{{- if eq .Values.cloudProvider "clusterapi" }}
{{- include "plimsoll.grant" (list . "-machines" .Values.autoDiscovery.namespace (include "plimsoll.rules.machines" .)) }}
{{- if .Values.rbac.cloudsSecret }}
{{- include "plimsoll.grant" (list . "-authority" "openshift-config" (include "plimsoll.rules.authority" .)) }}
{{- end }}
{{- end }}
{{- end }}
