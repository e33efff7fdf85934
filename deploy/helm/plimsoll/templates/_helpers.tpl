{{- define "plimsoll.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{/* Short enough for a StatefulSet, whose pods' labels add a hash to it. */}}
{{- define "plimsoll.fullname" -}}
{{- $name := include "plimsoll.name" . -}}
{{- $derived := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $derived | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "plimsoll.selector" -}}
app.kubernetes.io/name: {{ include "plimsoll.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "plimsoll.labels" -}}
{{- merge (include "plimsoll.selector" . | fromYaml) .Values.additionalLabels | toYaml -}}
{{- end -}}

{{/* The metadata of an object in the release's namespace that is named after the release. */}}
{{- define "plimsoll.metadata" -}}
name: {{ include "plimsoll.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "plimsoll.labels" . | nindent 2 }}
{{- end -}}

{{- define "plimsoll.serviceAccount" -}}
{{- $account := .Values.rbac.serviceAccount -}}
{{- $account.name | default (ternary (include "plimsoll.fullname" .) "default" (and .Values.rbac.create $account.create)) -}}
{{- end -}}

{{/* Every value that a flag is given, as a YAML list. Takes the root and the flag's name. */}}
{{- define "plimsoll.flagValues" -}}
{{- $flag := print "--" (last .) -}}
{{- $values := list -}}
{{- $previous := "" -}}
{{- range include "plimsoll.arguments" (first .) | fromYamlArray | toStrings -}}
{{- if eq . $flag -}}
{{- $values = append $values "true" -}}
{{- else if hasPrefix (print $flag "=") . -}}
{{- $values = append $values (trimPrefix (print $flag "=") .) -}}
{{- else if and (eq $previous $flag) (not (hasPrefix "-" .)) -}}
{{- $values = append (initial $values) . -}}
{{- end -}}
{{- $previous = . -}}
{{- end -}}
{{- toYaml $values -}}
{{- end -}}

{{/* The value that a flag ends up with. Takes the root, the flag's name and its default. */}}
{{- define "plimsoll.flag" -}}
{{- prepend (include "plimsoll.flagValues" (initial .) | fromYamlArray) (last .) | last -}}
{{- end -}}

{{/* Not empty if the daemon reads this value as a switch that is on. */}}
{{- define "plimsoll.isOn" -}}
{{- if has (toString . | lower) (list "true" "t" "1" "yes" "on") }}true{{ end -}}
{{- end -}}

{{- define "plimsoll.isOff" -}}
{{- if has (toString . | lower) (list "false" "f" "0" "no" "off") }}true{{ end -}}
{{- end -}}

{{- define "plimsoll.clustered" -}}
{{- if and .Values.persistence.enabled (gt (int .Values.replicaCount) 1) }}true{{ end -}}
{{- end -}}

{{- define "plimsoll.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .Values.persistence.storageClass }}
storageClassName: {{ . | quote }}
{{- end }}
resources:
  requests:
    storage: {{ .Values.persistence.size | quote }}
{{- end -}}
