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

{{- /* A cluster that is reached by a kubeconfig is reached as that file's user. */}}
{{- $clusters := include "plimsoll.clusters" . | fromYaml }}
{{- if not $clusters.workload }}
{{- $namespace := include "plimsoll.flag" (list . "namespace" "") }}
{{- $lockNamespace := include "plimsoll.flag" (list . "leader-elect-resource-namespace" $namespace) }}
{{- include "plimsoll.grant" (list . "" "" (include "plimsoll.rules.cluster" .)) }}
{{- include "plimsoll.grant" (list . "-status" $namespace (include "plimsoll.rules.status" .)) }}
{{- include "plimsoll.grant" (list . "-lock" $lockNamespace (include "plimsoll.rules.lock" .)) }}
{{- end }}
{{- $elsewhere := or $clusters.management (include "plimsoll.flag" (list . "cloud-config" "")) }}
{{- if and (eq .Values.cloudProvider "clusterapi") (not $elsewhere) }}
{{- range include "plimsoll.machineNamespaces" . | fromYamlArray }}
{{- include "plimsoll.grant" (list $ "-machines" . (include "plimsoll.rules.machines" $)) }}
{{- end }}
{{- if .Values.rbac.cloudsSecret }}
{{- include "plimsoll.grant" (list . "-authority" "openshift-config" (include "plimsoll.rules.authority" .)) }}
{{- end }}
{{- end }}
{{- end }}
