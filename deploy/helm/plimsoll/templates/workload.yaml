{{- $clustered := include "plimsoll.clustered" . -}}
{{- $alone := include "plimsoll.flag" (list . "leader-elect" "true") | include "plimsoll.isOff" -}}
{{- if and $alone (gt (int .Values.replicaCount) 1) -}}
{{- fail "several replicas need leader election, or all of them would act" -}}
{{- end -}}
apiVersion: apps/v1
kind: {{ if $clustered }}StatefulSet{{ else }}Deployment{{ end }}
metadata: {{- include "plimsoll.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {{- include "plimsoll.selector" . | nindent 6 }}
  {{- if $clustered }}
  serviceName: {{ include "plimsoll.fullname" . | quote }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {{- include "plimsoll.claim" . | nindent 8 }}
  {{- else if or .Values.persistence.enabled $alone }}
  {{- /* The new pod can start only when the old one has let go of the journal, and stopped acting. */}}
  strategy: {type: Recreate}
  {{- end }}
  template: {{- include "plimsoll.pod" . | nindent 4 }}
{{- if and .Values.persistence.enabled (not $clustered) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "plimsoll.metadata" . | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec: {{- include "plimsoll.claim" . | nindent 2 }}
{{- end }}
{{- with .Values.podDisruptionBudget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "plimsoll.metadata" $ | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "plimsoll.selector" $ | nindent 6 }}
  {{- hasKey . "minAvailable" | ternary (omit . "maxUnavailable") . | toYaml | nindent 2 }}
{{- end }}
