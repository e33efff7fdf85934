{{- include "plimsoll.prepare" . -}}
{{- $clustered := include "plimsoll.clustered" . -}}
{{- $alone := include "plimsoll.flag" (list . "leader-elect" "true") | include "plimsoll.isOff" -}}
{{- if and $alone (gt (int .Values.replicaCount) 1) -}}
{{- fail "several replicas need leader election, or all of them would act" -}}
{{- end -}}
{{- /* The new pod can start only when the old one has let go of the journal, and stopped acting. */ -}}
{{- $recreates := or .Values.persistence.enabled $alone -}}
{{- with .Values.updateStrategy -}}
{{- if $clustered -}}
{{- fail "updateStrategy is a Deployment's, and persistence with several replicas makes a StatefulSet" -}}
{{- else if and $recreates (ne (toString .type) "Recreate") -}}
{{- fail "updateStrategy must be Recreate with persistence or without leader election, or two pods would overlap" -}}
{{- end -}}
{{- end -}}
{{- if and $clustered (gt (include "plimsoll.fullname" . | len) 52) -}}
{{- fail "a StatefulSet's name may have 52 characters: set fullnameOverride, and keep the account's with rbac.serviceAccount.name" -}}
{{- end -}}
apiVersion: apps/v1
kind: {{ include "plimsoll.workloadKind" . }}
metadata: {{- include "plimsoll.metadata" . | nindent 2 }}
  {{- with .Values.deployment.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ .Values.replicaCount }}
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  selector:
    matchLabels: {{- include "plimsoll.workloadSelector" . | nindent 6 }}
  {{- if $clustered }}
  serviceName: {{ include "plimsoll.fullname" . | quote }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {{- include "plimsoll.claim" . | nindent 8 }}
  {{- else if $recreates }}
  strategy: {type: Recreate}
  {{- else if .Values.updateStrategy }}
  strategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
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
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels: {{- .selector | default (include "plimsoll.selector" $ | fromYaml) | toYaml | nindent 6 }}
  {{- $hasMinimum := kindIs "invalid" .minAvailable | not }}
  {{- with omit . "annotations" "selector" ($hasMinimum | ternary "maxUnavailable" "minAvailable") }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
