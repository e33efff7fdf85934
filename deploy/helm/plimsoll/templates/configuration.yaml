{{- include "plimsoll.prepare" . }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "plimsoll.metadata" . | nindent 2 }}
  {{- if include "plimsoll.isUpstream" . }}
  annotations: {plimsoll.dev/naming: cluster-autoscaler}
  {{- end }}
data:
  plimsoll.yaml: |
    {{- pick .Values "policy" "prices" | toYaml | nindent 4 }}
{{- with include "plimsoll.secrets" . }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "plimsoll.metadata" $ | nindent 2 }}
data: {{- trim . | nindent 2 }}
{{- end }}
{{- with .Values.expanderPriorities }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-autoscaler-priority-expander
  namespace: {{ include "plimsoll.flag" (list $ "namespace" "") | quote }}
  labels: {{- include "plimsoll.labels" $ | nindent 4 }}
  {{- with $.Values.priorityConfigMapAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  priorities: |
    {{- if kindIs "string" . }}
    {{- . | nindent 4 }}
    {{- else }}
    {{- range $priority, $patterns := . }}
    {{ $priority }}: {{ toJson $patterns }}
    {{- end }}
    {{- end }}
{{- end }}
