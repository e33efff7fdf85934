{{- include "plimsoll.prepare" . }}
{{- with .Values.service }}
{{- if .create }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "plimsoll.fullname" $ | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (include "plimsoll.labels" $ | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .type }}
  {{- range $key, $value := pick . "clusterIP" "externalIPs" "loadBalancerIP" "loadBalancerSourceRanges" }}
  {{- with $value }}{{ dict $key . | toYaml | nindent 2 }}{{ end }}
  {{- end }}
  selector: {{- .selector | default (include "plimsoll.selector" $ | fromYaml) | toYaml | nindent 4 }}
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
{{- $isUpstream := include "plimsoll.isUpstream" $ | empty | not }}
{{- $labels := include "plimsoll.labels" $ | fromYaml }}
{{- range $key, $value := .selector }}{{ if not (kindIs "invalid" $value) }}{{ $labels = merge $labels (dict $key (toString $value)) }}{{ end }}{{ end }}
{{- if and $isUpstream (not (hasKey (.selector | default dict) "release")) }}{{ $labels = merge $labels (dict "release" "prometheus-operator") }}{{ end }}
{{- $endpoint := dict "port" $.Values.service.portName "interval" (.interval | default ($isUpstream | ternary "10s" "30s")) }}
{{- range $key, $value := pick . "path" "relabelings" "metricRelabelings" }}{{ with $value }}{{ $_ := set $endpoint $key . }}{{ end }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "plimsoll.fullname" $ | quote }}
  namespace: {{ include "plimsoll.monitoringNamespace" (list $ .) | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels: {{- include "plimsoll.selector" $ | nindent 6 }}
  namespaceSelector:
    matchNames: [{{ $.Release.Namespace | quote }}]
  endpoints: {{- list $endpoint | toYaml | nindent 4 }}
{{- end }}
{{- end }}
