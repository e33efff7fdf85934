{{- include "plimsoll.prepare" . }}
{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $groups := list }}
{{- if .shippedRules }}
{{- $groups = ($.Files.Get "alerts.yaml" | fromYaml).groups }}
{{- end }}
{{- with .rules }}
{{- $rules := tpl (toYaml .) $ | fromYamlArray }}
{{- if not (kindIs "map" (first $rules)) }}
{{- fail (printf "prometheusRule.rules is not YAML once its templates are filled in: %v" (first $rules)) }}
{{- end }}
{{- $groups = append $groups (dict "name" (print (include "plimsoll.fullname" $) "-extra") "rules" $rules) }}
{{- end }}
{{- if not $groups }}{{ fail "prometheusRule needs rules or shippedRules" }}{{ end }}
{{- with $interval := .interval }}
{{- range $groups }}{{ $_ := set . "interval" $interval }}{{ end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "plimsoll.fullname" $ | quote }}
  namespace: {{ include "plimsoll.monitoringNamespace" (list $ .) | quote }}
  labels: {{- merge (dict) (.additionalLabels | default dict) (include "plimsoll.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- end }}
