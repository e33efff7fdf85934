{{- include "plimsoll.prepare" . }}
{{- with .Values.vpa }}
{{- if .enabled }}
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata: {{- include "plimsoll.metadata" $ | nindent 2 }}
spec:
  targetRef:
    apiVersion: apps/v1
    kind: {{ include "plimsoll.workloadKind" $ }}
    name: {{ include "plimsoll.fullname" $ | quote }}
  {{- with .updateMode }}
  updatePolicy: {updateMode: {{ . | quote }}}
  {{- end }}
  {{- with .recommender }}
  recommenders: [{name: {{ . | quote }}}]
  {{- end }}
  resourcePolicy:
    containerPolicies: [{{ merge (dict "containerName" "plimsoll") (.containerPolicy | default dict) | toJson }}]
{{- end }}
{{- end }}
{{- range .Values.extraObjects }}
---
{{ tpl (kindIs "string" . | ternary . (toYaml .)) $ }}
{{- end }}
