{{- include "plimsoll.prepare" . }}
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
  annotations: {{- include "plimsoll.filled" (list $ .) | nindent 4 }}
  {{- end }}
automountServiceAccountToken: {{ .automountServiceAccountToken | toJson }}
{{- end }}
{{- end }}

{{- /* A cluster that is reached by a kubeconfig is reached as that file's user. */}}
{{- $clusters := include "plimsoll.clusters" . | fromYaml }}
{{- if not $clusters.workload }}
{{- $namespace := include "plimsoll.flag" (list . "namespace" "") }}
{{- $lockNamespace := include "plimsoll.flag" (list . "leader-elect-resource-namespace" $namespace) }}
{{- if .Values.rbac.clusterScoped }}
{{- include "plimsoll.grant" (list . "" "" (include "plimsoll.rules.cluster" .)) }}
{{- end }}
{{- include "plimsoll.grant" (list . "-status" $namespace (include "plimsoll.rules.status" .)) }}
{{- include "plimsoll.grant" (list . "-lock" $lockNamespace (include "plimsoll.rules.lock" .)) }}
{{- end }}
{{- $elsewhere := or $clusters.management (include "plimsoll.flag" (list . "cloud-config" "")) }}
{{- if and (has .Values.cloudProvider (list "clusterapi" "openshift")) (not $elsewhere) }}
{{- range include "plimsoll.machineNamespaces" . | fromYamlArray }}
{{- if not (or . $.Values.rbac.clusterScoped) }}
{{- fail "rbac.clusterScoped is false, so the machines must be in one namespace: set autoDiscovery.namespace" }}
{{- end }}
{{- include "plimsoll.grant" (list $ "-machines" . (include "plimsoll.rules.machines" $)) }}
{{- end }}
{{- if and .Values.rbac.cloudsSecret (include "plimsoll.isOpenShift" .) }}
{{- include "plimsoll.grant" (list . "-authority" "openshift-config" (include "plimsoll.rules.authority" .)) }}
{{- end }}
{{- end }}
{{- with .Values.rbac.additionalRules }}
{{- $namespace := $.Values.rbac.clusterScoped | empty | ternary $.Release.Namespace "" }}
{{- include "plimsoll.grant" (list $ "-additional" $namespace (toYaml .)) }}
{{- end }}
{{- end }}
