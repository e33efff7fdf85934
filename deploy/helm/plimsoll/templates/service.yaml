{{- with .Values.service }}
{{- if .create }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "plimsoll.fullname" $ | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (include "plimsoll.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .type }}
  selector: {{- include "plimsoll.selector" $ | nindent 4 }}
  ports:
    - {name: {{ .portName | quote }}, port: {{ .servicePort }}, targetPort: http}
    {{- if $.Values.api.tokenSecret }}
    - {name: api, port: 8086, targetPort: api}
    {{- end }}
{{- end }}
{{- end }}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
{{- if not $.Values.service.create }}{{ fail "serviceMonitor needs service.create" }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "plimsoll.fullname" $ | quote }}
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- merge (include "plimsoll.labels" $ | fromYaml) .selector | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "plimsoll.selector" $ | nindent 6 }}
  namespaceSelector:
    matchNames: [{{ $.Release.Namespace | quote }}]
  endpoints:
    - {port: {{ $.Values.service.portName | quote }}, interval: {{ .interval | quote }}}
{{- end }}
{{- end }}
